"""Embeddings of the last few tokens together, found by their hashes."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from ..formats import ModelFile
from ..tensor import Tensor, Weight, aligned, ops
from ..tensor.lookup import LOOKBACK, NO_TOKEN
from .table import DiskTable
from .trace import Rows, Trace


@dataclass(frozen=True, eq=False)
class NgramEmbedding:
    """Each head hashes the last 2, 3, ... tokens to a row. The result is all heads' rows."""

    table: Weight
    multipliers: NDArray[np.uint64]
    """For the row's own token, then for each one before it."""
    head_offsets: NDArray[np.uint64]
    head_sizes: NDArray[np.uint64]
    reset_token: int
    """An n-gram does not look past it. It also stands for what lies before the text."""

    @classmethod
    def load(cls, file: ModelFile, name: str) -> "NgramEmbedding":
        longest = file.integer(".ple.ngram_size")
        heads = (longest - 1) * file.integer(".ple.heads_per_ngram")
        multipliers = file.integers(".ple.layer_multipliers")[:longest]
        offsets = file.integers(".ple.head_offsets")[:heads]
        sizes = file.integers(".ple.head_vocab_sizes")[:heads]
        found = file.weights.get(name)
        rows = found.shape[0] if found else 0
        table = file.weight(name, rows, file.integer(".embedding_length_per_layer_input"))
        if not (
            2 <= len(multipliers) == longest <= LOOKBACK + 1
            and 0 < heads == len(offsets) == len(sizes)
            and min(multipliers) >= 0
            and all(0 <= at < at + size <= rows for at, size in zip(offsets, sizes, strict=True))
        ):
            raise file.error("the n-gram hashes do not fit their table. Download it again.")
        return cls(
            table,
            np.array(multipliers, np.uint64),
            np.array(offsets, np.uint64),
            np.array(sizes, np.uint64),
            file.integer(".ple.eos_token_id"),
        )

    @property
    def width(self) -> int:
        return len(self.head_sizes) * self.table.shape[1]

    def __call__(self, trace: Trace) -> Rows:
        blocks = trace.look_up("ngrams", self, self._padded_bytes // 4)
        return trace.emit(ops.DecodeRows(blocks, self.table.type, Tensor(self.width)))[0]

    def row_ids(self, run: Sequence[int]) -> NDArray[np.int64]:
        """[rows, heads]."""
        tokens = np.array([self.reset_token if t == NO_TOKEN else t for t in run], np.uint64)
        grams = tokens[np.arange(LOOKBACK, len(run))[:, None] - np.arange(len(self.multipliers))]
        earlier = grams[:, 1:]
        earlier[np.logical_or.accumulate(earlier == self.reset_token, axis=1)] = self.reset_token
        hashes = np.bitwise_xor.accumulate(grams * self.multipliers, axis=1)[:, 1:]
        by_head = hashes.repeat(len(self.head_sizes) // hashes.shape[1], axis=1)
        return (by_head % self.head_sizes + self.head_offsets).view(np.int64)

    def last_row_ids(self, run: Sequence[int]) -> list[int]:
        """`row_ids` of one token, which NumPy's overhead would make several times as slow."""
        own, longer = self._hash_steps
        hashed, ids, reset = run[-1] * own, [], False
        for token, (multiplier, heads) in zip(run[-2::-1], longer, strict=False):
            reset = reset or token in (NO_TOKEN, self.reset_token)
            hashed = (hashed ^ (self.reset_token if reset else token) * multiplier) % (1 << 64)
            ids += [hashed % size + offset for size, offset in heads]
        return ids

    def read(self, runs: Sequence[Sequence[int]]) -> NDArray[np.int32]:
        if len(runs) == 1 and len(runs[0]) == LOOKBACK + 1:
            found = self._disk.read_few(self.last_row_ids(runs[0])).reshape(1, -1)
        else:
            ids = np.concatenate([self.row_ids(run) for run in runs])
            found = self._disk.read(ids.ravel()).reshape(len(ids), -1)
        if padding := self._padded_bytes - found.shape[1]:
            found = np.concatenate([found, np.zeros((len(found), padding), np.uint8)], axis=1)
        return found.view(np.int32)

    def read_ahead(self, run: Sequence[int]) -> None:
        self._disk.read_ahead(self.row_ids(run).ravel())

    def keep_in_memory(self) -> None:
        self._disk.keep_in_memory()

    def close(self) -> None:
        if disk := vars(self).pop("_disk", None):
            disk.close()

    @cached_property
    def _hash_steps(self) -> tuple[int, list[tuple[int, list[list[int]]]]]:
        """The own token's multiplier, then each earlier one's with its heads' sizes and offsets."""
        own, *earlier = self.multipliers.tolist()
        heads = np.stack([self.head_sizes, self.head_offsets], axis=1).reshape(len(earlier), -1, 2)
        return own, list(zip(earlier, heads.tolist(), strict=True))

    @cached_property
    def _padded_bytes(self) -> int:
        return aligned(self.table.type.nbytes(self.width), 16)

    @cached_property
    def _disk(self) -> DiskTable:
        return DiskTable(self.table)
