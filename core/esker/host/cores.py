"""The physical cores, as Linux's sysfs describes them, and which of them threads should have."""

import itertools
from collections import Counter
from collections.abc import Collection
from dataclasses import dataclass
from pathlib import Path

# Little cores have under half of a big one's capacity, and middle ones three quarters or more.
_EFFICIENT_CAPACITY = 0.6
# With fewer than this, as in thin laptops, the efficiency cores are most of the processor.
_ENOUGH_PERFORMANCE_CORES = 4


@dataclass(frozen=True)
class Core:
    cpus: tuple[int, ...]
    """Its hardware threads that this process may use."""
    is_efficient: bool
    node: str
    last_cache: str


def _text(path: Path) -> str:
    try:
        return path.read_text().strip()
    except OSError:
        return ""


def _cpu_list(text: str) -> set[int]:
    """From the likes of `0-3,8`."""
    ranges = (part.split("-") for part in text.split(",") if part)
    return {cpu for ends in ranges for cpu in range(int(ends[0]), int(ends[-1]) + 1)}


def read_cores(root: Path, allowed: Collection[int]) -> list[Core]:
    devices = root / "sys/devices"
    folders = {cpu: devices / f"system/cpu/cpu{cpu}" for cpu in sorted(allowed)}
    capacities = {cpu: int(_text(path / "cpu_capacity") or 0) for cpu, path in folders.items()}
    least = _EFFICIENT_CAPACITY * max(capacities.values())
    atoms = _cpu_list(_text(devices / "cpu_atom/cpus"))
    siblings: dict[str | int, list[int]] = {}
    for cpu, folder in folders.items():
        siblings.setdefault(_text(folder / "topology/thread_siblings_list") or cpu, []).append(cpu)
    return [
        Core(
            (cpu, *others),
            is_efficient=cpu in atoms or capacities[cpu] < least,
            node=next((link.name for link in folders[cpu].glob("node[0-9]*")), ""),
            last_cache=_text(folders[cpu] / "cache/index3/shared_cpu_list"),
        )
        for cpu, *others in siblings.values()
    ]


def count_worth_using(cores: Collection[Core]) -> int:
    performance = sum(not core.is_efficient for core in cores)
    return performance if performance >= _ENOUGH_PERFORMANCE_CORES else len(cores)


def choose_cpus(cores: list[Core], threads: int, own_cpu: int) -> list[int]:
    """The CPUs that these threads should keep to. The first `threads` are where each starts.

    They are whole groups of like cores, so that the system can still move a thread out of another
    program's way: performance cores before the others, and the caller's NUMA node first. A core
    gives a second CPU only if there are more threads than cores.
    """
    own = next((core for core in cores if own_cpu in core.cpus), cores[0])
    at = cores.index(own)

    def group(core: Core) -> tuple[bool, bool, str]:
        return core.is_efficient, core.node != own.node, core.node

    chosen: list[Core] = []
    for _, alike in itertools.groupby(sorted(cores[at:] + cores[:at], key=group), group):
        if len(chosen) < threads:
            chosen += _dealt_over_caches(list(alike))
    firsts = [core.cpus[0] for core in chosen]
    siblings = [cpu for core in chosen for cpu in core.cpus[1:]]
    return firsts if threads <= len(firsts) else firsts + siblings


def _dealt_over_caches(cores: list[Core]) -> list[Core]:
    """Cores that share an L3 cache also share its road to memory."""
    seen: Counter[str] = Counter()
    turns = {}
    for core in cores:
        turns[core] = seen[core.last_cache]
        seen[core.last_cache] += 1
    return sorted(cores, key=turns.__getitem__)
