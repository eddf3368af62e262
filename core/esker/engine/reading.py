"""Where a prompt's chunks end, and which of those positions keep a checkpoint."""

from collections.abc import Collection, Sequence

from ..tensor import WINDOW_ROWS

WORTH_A_CUT = 256
"""The fewest tokens that a checkpoint must save, where a further chunk costs little."""


def tail_start(prompt_length: int, marks: Sequence[int]) -> int:
    """The rest is a window, cached or not, so that a repeated prompt gives the same reply."""
    near = [mark for mark in marks if 0 < prompt_length - mark <= WINDOW_ROWS]
    return max(near, default=prompt_length - 1)


def worthwhile(marks: Collection[int], start: int, tail: int, least: int) -> list[int]:
    """A mark that ends a mere window costs next to nothing."""
    kept = [start]
    for mark in sorted(mark for mark in set(marks) if start < mark < tail):
        gap = mark - kept[-1]
        if gap >= least or (gap > WINDOW_ROWS >= tail - mark):
            kept.append(mark)
    return kept[1:]


def chunk_ends(start: int, end: int, chunk: int, marks: Collection[int]) -> list[int]:
    """Chunks end on fixed positions, so that a prompt's result never depends on the traffic."""
    return sorted(at for at in {*range(chunk, end, chunk), *marks, end} if at > start)


def least_missed(positions: Sequence[int], marks: Collection[int] = ()) -> int:
    """Of three or more checkpoints, in order. The first is shared, and the last is next turn's.

    They thin out with their distance from the end, where conversations part most often. Those at
    the prompt's marks go last.
    """

    def loss(at: int) -> float:
        return (positions[at + 1] - positions[at - 1]) / (positions[-1] - positions[at - 1])

    unmarked = [at for at in range(1, len(positions) - 2) if positions[at] not in marks]
    return positions[min(unmarked, key=loss, default=-2)]
