"""Encodes Q4_K, Q5_K and Q6_K: blocks of 256 weights whose groups' scales are quantised too."""

import numpy as np
from numpy.typing import NDArray

from .grid_search import Floats, choose_grids, fit_grids

Bytes = NDArray[np.uint8]

# A grid a little wider or narrower than a group's range often rounds it better.
_EXTRA_STEPS = (0.0, -0.9, -0.6, -0.3, 0.3, 0.6, 0.9, 1.3)
_Q6_TRIALS = np.array([(steps, 0) for steps in np.arange(32.4, 27.5, -0.4)], np.float32)
_NEIGHBOURS = np.array([0, -1, 1], np.float32)[:, None, None]


def encode_q4_k(blocks: Floats) -> Bytes:
    """[blocks, 256] -> [blocks, 144]."""
    head, codes = _fit_with_minimums(blocks, high=15)
    return np.hstack([head, _pack(codes.reshape(-1, 4, 2, 32), bits=4)])


def encode_q5_k(blocks: Floats) -> Bytes:
    """[blocks, 256] -> [blocks, 176]."""
    head, codes = _fit_with_minimums(blocks, high=31)
    top_bits = _pack(codes.reshape(-1, 1, 8, 32) >> 4, bits=1)
    return np.hstack([head, top_bits, _pack(codes.reshape(-1, 4, 2, 32) & 15, bits=4)])


def encode_q6_k(blocks: Floats) -> Bytes:
    """[blocks, 256] -> [blocks, 210]."""
    groups = blocks.reshape(-1, 16)
    ideal = fit_grids(groups, _Q6_TRIALS, -32, 31)[0].reshape(-1, 16)
    unit, counts = _quantize_scales(ideal, -128, 127)
    scales = (unit * counts).reshape(len(counts), -1)
    chosen, codes = choose_grids(groups, scales, np.zeros_like(scales), -32, 31)
    return np.hstack(
        [
            _pack(codes.reshape(-1, 2, 2, 64) & 15, bits=4),
            _pack(codes.reshape(-1, 2, 4, 32) >> 4, bits=2),
            _pick(counts, chosen).astype(np.int8).view(np.uint8),
            _half_bytes(unit),
        ]
    )


def _fit_with_minimums(blocks: Floats, high: int) -> tuple[Bytes, Bytes]:
    """The 16 bytes that Q4_K and Q5_K blocks begin with, and a code for each weight."""
    groups = blocks.reshape(-1, 32)
    trials = [(high + extra, extra * end) for extra in _EXTRA_STEPS for end in (0, 1)][1:]
    ideal_scales, ideal_offsets = fit_grids(groups, np.array(trials, np.float32), 0, high)
    scale_unit, scale_counts = _quantize_scales(ideal_scales.reshape(-1, 8), 0, 63)
    minimum_unit, minimum_counts = _quantize_scales(-ideal_offsets.reshape(-1, 8), 0, 63)
    scale_counts = np.repeat(scale_counts, 3, axis=0)
    minimum_counts = np.tile(minimum_counts, (3, 1, 1))
    chosen, codes = choose_grids(
        groups,
        (scale_unit * scale_counts).reshape(9, -1),
        (-minimum_unit * minimum_counts).reshape(9, -1),
        0,
        high,
    )
    scales = _pick(scale_counts, chosen).astype(np.uint8)
    minimums = _pick(minimum_counts, chosen).astype(np.uint8)
    # Sixteen 6-bit numbers in 12 bytes: the last four groups' top bits ride on the first four's.
    head = [
        _half_bytes(scale_unit),
        _half_bytes(minimum_unit),
        scales[:, :4] | scales[:, 4:] >> 4 << 6,
        minimums[:, :4] | minimums[:, 4:] >> 4 << 6,
        scales[:, 4:] & 15 | minimums[:, 4:] << 4,
    ]
    return np.hstack(head), codes


def _quantize_scales(ideal: Floats, low: int, high: int) -> tuple[Floats, Floats]:
    """A half-precision unit for each block, and the three counts of it nearest to each scale."""
    peak = np.take_along_axis(ideal, np.abs(ideal).argmax(axis=1)[:, None], axis=1)
    unit = (peak / (low or high)).astype(np.float16).astype(np.float32)
    counts = np.rint(np.divide(ideal, unit, out=np.zeros_like(ideal), where=unit != 0))
    return unit, np.clip(counts + _NEIGHBOURS, low, high)


def _pick(choices: Floats, chosen: NDArray[np.intp]) -> Floats:
    return np.take_along_axis(choices, chosen.reshape(1, *choices.shape[1:]), axis=0)[0, :]


def _half_bytes(column: Floats) -> Bytes:
    return column.astype("<f2").view(np.uint8)


def _pack(fields: NDArray[np.integer], bits: int) -> Bytes:
    """[blocks, runs, fields of a byte, run length] -> [blocks, bytes], first field lowest."""
    packed = fields[:, :, 0].astype(np.uint8)
    for field in range(1, fields.shape[2]):
        packed |= fields[:, :, field] << (bits * field)
    return packed.reshape(len(fields), -1)
