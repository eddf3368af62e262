"""Wide activations: two int8 terms, the second for what the first leaves."""

from typing import NamedTuple

from ..launch import NULL, Source
from .builder import THREADS, Argument, Builder, Codes, blocks_for
from .registry import lists

_SOURCE = Source("terms.c")
_RUN = 4 * THREADS


@lists
def _sources(lanes: int) -> list[Source]:
    return [_SOURCE]


class Terms(NamedTuple):
    """The second's rows follow the first's, so `first` also reads as twice the rows."""

    first: Codes
    second: Codes


def quantize_terms(x: Argument, rows: int, width: int, b: Builder) -> Terms:
    values = rows * width
    codes, scales = b.take_codes(2 * values)
    blocks = rows, blocks_for(width, _RUN)
    b.launch(_SOURCE, "quantize_terms", blocks, x, codes, scales, rows, width)
    return Terms((codes, scales), (codes.at(values), scales.at(values // 4)))


def add_terms(
    products: tuple[Argument, Argument],
    out: Argument,
    rows: int,
    width: int,
    b: Builder,
    experts: tuple[Argument, Argument] = (NULL, NULL),
) -> None:
    """With `experts`, their ids and their table, the rows of absent ones are left alone."""
    b.launch(_SOURCE, "add_terms", (rows, blocks_for(width, _RUN)), *products, out, width, *experts)
