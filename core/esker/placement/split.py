"""Chooses the devices, their order and the layers of each."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import accumulate

import numpy as np

from ..errors import EskerError
from .computer import Candidate, Computer
from .demands import Table

MOST_DEVICES = 12


@dataclass(frozen=True)
class Part:
    candidate: Candidate
    layers: range

    @property
    def at(self) -> tuple[int, int]:
        """Its place in a table."""
        return self.layers.start, self.layers.stop


def given_split(computer: Computer, layers: int) -> list[Part]:
    counts, candidates = computer.split, computer.candidates
    if len(counts) != len(candidates) or sum(counts) != layers:
        labels = " and ".join(candidate.label for candidate in candidates)
        raise EskerError(
            f"--split has {len(counts)} parts of {sum(counts)} layers in all, and the model has"
            f" {layers} layers. Share those among {labels}."
        )
    edges = [0, *accumulate(counts)]
    return list(map(Part, candidates, map(range, edges, edges[1:])))


def best_split(computer: Computer, seconds: Sequence[Table]) -> list[Part] | None:
    """Of all orders of all subsets. `seconds` is infinite where a run does not fit its device."""
    count, layers = len(computer.candidates), len(seconds[0]) - 1
    if count > MOST_DEVICES:
        raise EskerError(f"There are {count} devices. Name up to {MOST_DEVICES} with --device.")
    # soonest[used, n]: the least time in which that set of devices runs the first n layers.
    soonest = np.full((1 << count, layers + 1), np.inf)
    soonest[0, 0] = 0
    for used in range(1, 1 << count):
        for last in _members(used):
            with_last = (soonest[used ^ 1 << last, :, None] + seconds[last]).min(axis=0)
            soonest[used] = np.minimum(soonest[used], with_last)

    used = (1 << count) - 1 if computer.uses_all else int(soonest[:, layers].argmin())
    if soonest[used, layers] == np.inf:
        return None
    parts: list[Part] = []
    stop = layers
    while used:
        ways = {n: soonest[used ^ 1 << n] + seconds[n][:, stop] for n in _members(used)[::-1]}
        last = min(ways, key=lambda each: ways[each].min())
        start = int(ways[last].argmin())
        parts.insert(0, Part(computer.candidates[last], range(start, stop)))
        used, stop = used ^ 1 << last, start
    return parts


def _members(devices: int) -> list[int]:
    return [index for index in range(devices.bit_length()) if devices >> index & 1]
