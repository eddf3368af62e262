"""Ever smaller ways to read a prompt, for as the context fills the memory that it borrows."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace

from ..tensor import WINDOW_ROWS, Program
from .plan import PromptPlan

_WAVES = (1, 2, 4, 8)
"""A layer's absent experts may arrive in this many parts."""


def halvings(rows: int) -> list[int]:
    """Then each lower power of two, down to a window."""
    sizes = [rows]
    while sizes[-1] > WINDOW_ROWS:
        sizes.append(1 << (sizes[-1] - 1).bit_length() - 1)
    return sizes


def prompt_rows(chunks: range) -> list[int]:
    """Largest first."""
    return [rows for rows in halvings(chunks[-1]) if rows in chunks and rows > WINDOW_ROWS]


def prompt_ladder(
    program: Program, sizes: Sequence[int], scratch: Callable[[int], int], streams: bool
) -> Iterator[PromptPlan]:
    """The staging shrinks with the scratch, so that neither takes all the room."""
    for rows in sizes:
        prompt = replace(program, rows=rows)
        if not streams:
            yield PromptPlan(prompt, scratch(rows), 0)
            continue
        stagings = [_staging_bytes(program, waves) for waves in _WAVES]
        modest = next((each for each in stagings if 2 * each <= scratch(rows)), stagings[-1])
        if rows == sizes[0] and modest != stagings[0]:
            yield PromptPlan(prompt, scratch(rows), stagings[0])
        yield PromptPlan(prompt, scratch(rows), modest)


def _staging_bytes(program: Program, waves: int) -> int:
    return max(-(-bank.count // waves) * bank.record_bytes for bank in program.banks)
