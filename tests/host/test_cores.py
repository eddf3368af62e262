"""Where threads go, on made-up machines."""

import os

import pytest

from esker.host import preferred_cpus, usable_cores

DESKTOP = [(core, core + 8) for core in range(8)]
HYBRID = [(2 * core, 2 * core + 1) for core in range(6)] + [(cpu,) for cpu in range(12, 20)]
TWO_SOCKETS = [(core, core + 16) for core in range(16)]


@pytest.fixture
def machine(tmp_path, monkeypatch):
    def write(name, text):
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(f"{text}\n")

    def build(cores, own=0, allowed=None, atoms=None, node_cores=99, cache_cores=99, capacities=()):
        allowed = set(allowed or sum(cores, ()))
        monkeypatch.setattr(os, "sched_getaffinity", lambda _: allowed, raising=False)
        fields = ["7", "(a) name)", "R", *["0"] * 35, str(own), *["0"] * 13]
        write("proc/thread-self/stat", " ".join(fields))
        if atoms:
            write("sys/devices/cpu_atom/cpus", atoms)
        for index, cpus in enumerate(cores):
            sharing = sum(cores[index - index % cache_cores :][:cache_cores], ())
            for folder in (f"sys/devices/system/cpu/cpu{cpu}" for cpu in cpus):
                write(f"{folder}/topology/thread_siblings_list", ",".join(map(str, cpus)))
                write(f"{folder}/cache/index3/shared_cpu_list", ",".join(map(str, sharing)))
                (tmp_path / folder / f"node{index // node_cores}").mkdir()
                if capacities:
                    write(f"{folder}/cpu_capacity", capacities[index])
        return tmp_path

    return build


def test_no_two_threads_share_a_core_and_the_callers_comes_first(machine):
    assert preferred_cpus(4, machine(DESKTOP, own=13)) == [5, 6, 7, 0, 1, 2, 3, 4]


def test_siblings_serve_only_threads_beyond_the_cores(machine):
    assert preferred_cpus(9, machine(DESKTOP)) == list(range(16))


def test_the_affinity_bounds_the_choice(machine):
    assert preferred_cpus(2, machine(DESKTOP, own=3, allowed=[3, 9, 11])) == [3, 9]


def test_efficiency_cores_are_left_out_until_they_are_asked_for(machine):
    root = machine(HYBRID, own=14, atoms="12-15,16,17-19")
    performance = [0, 2, 4, 6, 8, 10]
    assert usable_cores(root) == 6
    assert preferred_cpus(6, root) == performance
    assert preferred_cpus(7, root) == [*performance, 14, 15, 16, 17, 18, 19, 12, 13]


@pytest.mark.parametrize(("allowed", "cores"), [(range(8, 20), 10), (range(12, 20), 8)])
def test_efficiency_cores_count_where_there_are_few_others(machine, allowed, cores):
    assert usable_cores(machine(HYBRID, allowed=allowed, atoms="12-19")) == cores


def test_little_cores_are_known_by_their_capacity(machine):
    root = machine([(cpu,) for cpu in range(8)], capacities=[400] * 4 + [850] * 3 + [1024])
    assert usable_cores(root) == 4
    assert preferred_cpus(4, root) == [4, 5, 6, 7]


def test_threads_stay_on_the_callers_node_while_they_fit(machine):
    root = machine(TWO_SOCKETS, own=8, node_cores=8)
    assert usable_cores(root) == 16
    assert preferred_cpus(8, root) == list(range(8, 16))
    assert preferred_cpus(9, root) == [*range(8, 16), *range(8)]


def test_threads_start_spread_over_the_last_caches(machine):
    assert preferred_cpus(4, machine(DESKTOP, cache_cores=4))[:4] == [0, 4, 1, 5]


def test_a_system_without_these_files_places_nothing(tmp_path):
    assert preferred_cpus(4, tmp_path) == []


@pytest.mark.skipif(not hasattr(os, "sched_setaffinity"), reason="needs Linux")
def test_this_machine_names_the_callers_cpu():
    allowed = os.sched_getaffinity(0)
    try:
        os.sched_setaffinity(0, {max(allowed)})
        assert preferred_cpus(1) == [max(allowed)]
    finally:
        os.sched_setaffinity(0, allowed)
