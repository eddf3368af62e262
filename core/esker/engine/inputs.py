"""Turns spans into the contents of a Program's inputs."""

import struct
from collections.abc import Sequence

import numpy as np
from numpy.typing import ArrayLike

from ..tensor import Program
from ..tensor.lookup import LOOKBACK, NO_TOKEN
from ..tensor.ops import ADJUSTMENT, MAX_ADJUSTMENTS, SAMPLER
from .messages import Draw, Span

DEAD = -1


def row_inputs(spans: Sequence[Span], slots: Sequence[int], rows: int) -> dict[str, ArrayLike]:
    """Padded to `rows` with dead rows."""
    tokens, positions, sequences, settled = columns = list[list[int]]([[], [], [], []])
    for span, slot in zip(spans, slots, strict=True):  # for few rows, lists beat arrays
        count = len(span.tokens)
        tokens += span.tokens
        positions += range(span.start, span.start + count)
        sequences += [slot] * count
        settled += [1] * (count - span.tentative) + [0] * span.tentative
    if dead := rows - len(tokens):
        for column, value in zip(columns, (0, DEAD, 0, 0), strict=True):
            column += [value] * dead
    return {"tokens": tokens, "positions": positions, "sequences": sequences, "settled": settled}


def looked_up(program: Program, spans: Sequence[Span]) -> dict[str, ArrayLike]:
    """For the live rows. It also starts on what the spans expect to follow."""
    if not program.lookups:
        return {}
    if any(len(span.before) != min(span.start, LOOKBACK) for span in spans):
        raise ValueError("this model needs the tokens before each span")
    runs = [[*[NO_TOKEN] * (LOOKBACK - len(s.before)), *s.before, *s.tokens] for s in spans]
    inputs: dict[str, ArrayLike] = {name: each.read(runs) for name, each in program.lookups.items()}
    for run, span in zip(runs, spans, strict=True):
        for lookup in program.lookups.values() if span.upcoming else ():
            lookup.read_ahead([*run[-LOOKBACK:], *span.upcoming])
    return inputs


def commit_inputs(spans: Sequence[Span], lengths: Sequence[int], rows: int) -> dict[str, ArrayLike]:
    """Replays only the tentative rows that were accepted."""
    positions = np.full(rows, DEAD, np.int32)
    end = 0
    for span, length in zip(spans, lengths, strict=True):
        end += len(span.tokens)
        accepted = np.arange(span.end - span.tentative, length)
        positions[end - span.tentative :][: len(accepted)] = accepted
    return {"positions": positions, "settled": positions != DEAD}


def wanted_rows(spans: Sequence[Span]) -> list[tuple[int, Draw]]:
    wanted: list[tuple[int, Draw]] = []
    end = 0
    for span in spans:
        end += len(span.tokens)
        wanted += enumerate(span.draws, end - len(span.draws))
    return wanted


def output_inputs(wanted: Sequence[tuple[int, Draw]], outputs: int) -> dict[str, ArrayLike]:
    """Padded to `outputs` with the first row."""
    index, padding = [row for row, _ in wanted], outputs - len(wanted)
    samplers = b"".join([_sampler(draw) for _, draw in wanted]) + bytes(padding * SAMPLER.itemsize)
    inputs: dict[str, ArrayLike] = {
        "output_rows": index + [0] * padding,
        "samplers": memoryview(samplers).cast("i").tolist(),
    }
    if any(len(draw.adjustments) for _, draw in wanted):
        adjustments = np.zeros((len(wanted), MAX_ADJUSTMENTS), ADJUSTMENT)
        for row_adjustments, (_, draw) in zip(adjustments, wanted, strict=True):
            row_adjustments[: len(draw.adjustments)] = draw.adjustments
        inputs["adjustments"] = adjustments.view(np.int32)
    masks = [draw.mask for _, draw in wanted]
    if unread := [mask for mask in masks if mask is not None][:1]:
        inputs["masks"] = np.stack([unread[0] if m is None else m for m in masks]).view(np.int32)
    return inputs


def _sampler(draw: Draw) -> bytes:
    """A SAMPLER, which NumPy takes several times as long to fill."""
    cuts, counts = (draw.top_k, draw.top_p, draw.min_p), len(draw.adjustments)
    return struct.pack(
        "=fiff2I2i", draw.temperature, *cuts, *draw.key, counts, draw.mask is not None
    )
