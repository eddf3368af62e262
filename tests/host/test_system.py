import os
from types import SimpleNamespace

import psutil
import pytest

from esker.host import available_memory, usable_cores

GIB = 1 << 30
V1 = "5:memory:/a/b\n4:cpu,cpuacct:/a/b\n1:name=systemd:/c"


@pytest.fixture
def machine(tmp_path, monkeypatch):
    """32 cores of two threads each, and 200 GiB free."""

    def write(name, text):
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(f"{text}\n")

    def build(limits, groups="0::/a/b", cpus=range(64)):
        monkeypatch.setattr(os, "sched_getaffinity", lambda _: set(cpus), raising=False)
        monkeypatch.setattr(psutil, "virtual_memory", lambda: SimpleNamespace(available=200 * GIB))
        write("proc/self/cgroup", groups)
        for cpu in cpus:
            siblings = f"{cpu % 32},{cpu % 32 + 32}"
            write(f"sys/devices/system/cpu/cpu{cpu}/topology/thread_siblings_list", siblings)
        for name, text in limits.items():
            write(f"sys/fs/cgroup/{name}", text)
        return tmp_path

    return build


@pytest.mark.parametrize(("cpus", "cores"), [(range(64), 32), ([4, 5], 2), ([4, 36], 1)])
def test_cores_follow_the_affinity(machine, cpus, cores):
    assert usable_cores(machine({}, cpus=cpus)) == cores


@pytest.mark.parametrize(
    ("limits", "cores"),
    [
        ({"a/b/cpu.max": "200000 100000"}, 2),
        ({"a/b/cpu.max": "max 100000"}, 32),
        ({"a/b/cpu.max": "800000 100000", "a/cpu.max": "250000 100000"}, 2),
        ({"cpu.max": "50000 100000"}, 1),
        ({"other/cpu.max": "100000 100000"}, 32),
    ],
)
def test_cores_follow_the_tightest_quota(machine, limits, cores):
    assert usable_cores(machine(limits)) == cores


@pytest.mark.parametrize(("quota", "cores"), [(300000, 3), (-1, 32)])
def test_cores_follow_an_old_cgroup(machine, quota, cores):
    limits = {"cpu/cpu.cfs_quota_us": quota, "cpu/cpu.cfs_period_us": 100000}
    assert usable_cores(machine(limits, V1)) == cores


@pytest.mark.parametrize("limit", ["memory.max", "memory.high"])
def test_file_cache_counts_as_free(machine, limit):
    stat = f"anon {GIB // 2}\nfile {7 * GIB}\ninactive_file {7 * GIB}\nactive_file 0"
    limits = {"a/b/memory.max": "max", f"a/{limit}": 8 * GIB, "a/memory.current": 15 * GIB // 2}
    assert available_memory(machine(limits | {"a/memory.stat": stat})) == 15 * GIB // 2


@pytest.mark.parametrize(("limit", "free"), [(8 * GIB, 3), (2**63 - 4096, 200), (GIB, 0)])
def test_memory_follows_an_old_cgroup(machine, limit, free):
    files = {
        "limit_in_bytes": limit,
        "usage_in_bytes": 7 * GIB,
        "stat": f"inactive_file 5\ntotal_inactive_file {2 * GIB}",
    }
    limits = {f"memory/a/b/memory.{name}": text for name, text in files.items()}
    assert available_memory(machine(limits, V1)) == free * GIB


def test_a_system_without_these_files_has_no_limits(machine, tmp_path):
    machine({}, cpus=range(6))
    assert usable_cores(tmp_path / "empty") == 6
    assert available_memory(tmp_path / "empty") == 200 * GIB
