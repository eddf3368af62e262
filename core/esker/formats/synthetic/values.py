"""Random weights that behave enough like a model's, and tokens to go with them.

Matrices are tiled from small pools of valid random blocks, scaled to about 1/sqrt(row length).
Routing is made to look real: some experts are popular everywhere, and the tokens of one topic
share part of their embedding, so the hot set moves with the topic.

The order of the draws is fixed, so that a seed gives everyone the same file.
"""

import math
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from ...tensor import BlockType
from ...tensor.blocks import BF16, F16, IQ1_M, Q8_0
from .builds import Entry, prime_at_most

Bytes = NDArray[np.uint8]

_POOL_BYTES = 4 << 20
_ROUTER_SKEW = 0.07  # the spread of the logarithms of router rows' lengths
_TOPIC_SHARE = 0.5  # the part of an embedding row that its topic fixes
_TOPIC_IDS = 4096  # consecutive token ids that form a topic
_TOPIC_RUN = 384  # tokens before the topic changes
_STREAM_TOKENS = 1 << 17


class _Scale(NamedTuple):
    offset: int
    unit: float
    """The RMS of a weight at scale 1, with random codes."""
    minimum: float | None = None
    """For types that store one after the scale: its ratio to the scale."""


_SCALES = {
    "Q2_0": _Scale(0, 1.24),
    "Q4_0": _Scale(0, 4.7),
    "Q5_0": _Scale(0, 9.34),
    "Q5_1": _Scale(0, 9.31, -15.5),
    "Q8_0": _Scale(0, 74.1),
    "Q2_K": _Scale(80, 14.1, 1.5),
    "Q3_K": _Scale(108, 43.6),
    "Q4_K": _Scale(0, 262.0, 7.5),
    "Q5_K": _Scale(0, 531.0, 15.5),
    "Q6_K": _Scale(208, 1380.0),
    "IQ1_S": _Scale(0, 7.25),
    "IQ1_M": _Scale(48, 7.27),
    "IQ2_XXS": _Scale(0, 53.9),
    "IQ2_XS": _Scale(0, 56.7),
    "IQ2_S": _Scale(0, 56.9),
    "IQ3_XXS": _Scale(0, 144.0),
    "IQ3_S": _Scale(0, 141.0),
    "IQ4_NL": _Scale(0, 68.1),
    "IQ4_XS": _Scale(0, 1260.0),
}


def token_stream(vocabulary: int, at_least: int = 0, seed: int = 0) -> NDArray[np.int32]:
    """Zipf-distributed ids within a topic, topic after topic."""
    rng, count = np.random.default_rng(seed), max(at_least, _STREAM_TOKENS)
    weights = 1 / np.arange(1, _TOPIC_IDS + 1)
    topics = rng.integers(vocabulary // _TOPIC_IDS, size=count // _TOPIC_RUN + 1)
    within = rng.choice(_TOPIC_IDS, count, p=weights / weights.sum())
    return (topics.repeat(_TOPIC_RUN)[:count] * _TOPIC_IDS + within).astype("<i4")


class RandomWeights:
    def __init__(self, seed: int) -> None:
        self._rng = np.random.default_rng(seed)
        self._pools: dict[tuple[BlockType, float, int], Bytes] = {}

    def chunks(self, entry: Entry) -> Iterator[Bytes]:
        if entry.name == "token_embd.weight":
            yield from self._embedding(entry)
        elif (values := self._small_values(entry)) is not None:
            yield _float_bytes(values, entry.type)
        else:
            yield from self._tiled(entry)

    def _embedding(self, entry: Entry) -> Iterator[Bytes]:
        vocabulary, blocks = entry.shape[0], entry.shape[1] // entry.type.block_size
        shared = round(blocks * _TOPIC_SHARE) * entry.type.block_bytes
        for first in range(0, vocabulary, _TOPIC_IDS):
            count = min(_TOPIC_IDS, vocabulary - first)
            rows = self._blocks(entry.type, count * blocks, rms=1.0).reshape(count, -1)
            rows[:, :shared] = rows[0, :shared]
            yield rows

    def _small_values(self, entry: Entry) -> NDArray[Any] | None:
        """For the tensors that must not come from a pool."""
        rng, count, width = self._rng, math.prod(entry.shape), entry.shape[-1]
        if "norm" in entry.name:
            return 1 + 0.05 * rng.standard_normal(count)
        if entry.name.endswith("ssm_a"):
            return -rng.uniform(0.5, 4.0, count)
        if entry.name.endswith("ssm_dt.bias"):
            return rng.uniform(-4.0, -1.0, count)
        if "ffn_gate_inp" in entry.name:
            rows = rng.standard_normal((count // width, width), np.float32) / math.sqrt(width)
            return np.ravel(rows * np.exp(_ROUTER_SKEW * rng.standard_normal((len(rows), 1))))
        return None

    def _tiled(self, entry: Entry) -> Iterator[Bytes]:
        # A prime count keeps tiles from lining up with rows or experts. The output matrix gets
        # more blocks than rows, so that no two tokens' logits are tied.
        least = entry.shape[0] + 1000 if entry.name == "output.weight" else 0
        count = prime_at_most(max(_POOL_BYTES // entry.type.block_bytes, least))
        rms = _target_rms(entry)
        if (key := (entry.type, rms, count)) not in self._pools:
            self._pools[key] = self._blocks(entry.type, count, rms)
        start, left = int(self._rng.integers(count)) * entry.type.block_bytes, entry.nbytes
        while left:
            yield (tile := self._pools[key][start : start + left])
            start, left = 0, left - len(tile)

    def _blocks(self, kind: BlockType, count: int, rms: float) -> Bytes:
        """Valid blocks, whose weights have a mean of 0 and about this RMS."""
        rng = self._rng
        if not kind.quantized:
            return _float_bytes(rng.standard_normal(count, np.float32) * rms, kind)
        offset, unit, minimum = _SCALES[kind.name]
        blocks = rng.integers(0, 256, (count, kind.block_bytes), np.uint8)
        # A random sign cancels the offset of lopsided codebooks such as Q2_0's {-1, 0, 1, 2}.
        scales = rng.uniform(0.75, 1.25, count) * rng.choice((-1.0, 1.0), count) * (rms / unit)
        if kind == IQ1_M:  # its scale is spread over the top nibbles of four 16-bit words
            nibbles = scales.astype("<f2").view("<u2")[:, None] >> np.arange(0, 16, 4) & 15
            high_bytes = blocks[:, offset + 1 : offset + 8 : 2]
            high_bytes[:] = high_bytes & 15 | nibbles << 4
            return blocks.ravel()
        if kind == Q8_0:  # quantisers never write -128, and some dot products cannot negate it
            blocks[blocks == 128] = 0
        halves = np.outer(scales, [1.0] if minimum is None else [1.0, minimum]).astype("<f2")
        blocks[:, offset : offset + 2 * halves.shape[1]] = halves.view(np.uint8)
        return blocks.ravel()


def _target_rms(entry: Entry) -> float:
    if entry.name.endswith("token_embd.weight"):
        return 1.0
    # Damped mixers leave the residual following the token, so that routing stays varied.
    gain = 0.25 if entry.name.endswith(("ssm_out.weight", "attn_output.weight")) else 1.0
    return gain / math.sqrt(entry.shape[-1])


def _float_bytes(values: NDArray[Any], kind: BlockType) -> Bytes:
    floats = np.ascontiguousarray(values, "<f4")
    if kind == BF16:
        return np.ascontiguousarray(floats.view("<u2")[1::2]).view(np.uint8)  # the upper halves
    return (floats.astype("<f2") if kind == F16 else floats).view(np.uint8)
