"""A checkpoint's tensor, rearranged lazily and read a few megabytes at a time."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from ..errors import ModelFileError

Floats = NDArray[np.float32]

STORED_TYPES = {"F32": "<f4", "F16": "<f2", "BF16": "<u2"}

_CHUNK_WEIGHTS = 1 << 22


@dataclass(frozen=True)
class CheckpointTensor:
    """`chunks()` gives the rows in order. Chunks of a stack of matrices hold whole matrices."""

    shape: tuple[int, ...]
    chunks: Callable[[], Iterator[Floats]]

    @classmethod
    def stored(
        cls, path: Path, offset: int, dtype: str, shape: tuple[int, ...]
    ) -> "CheckpointTensor":
        step = max(1, _CHUNK_WEIGHTS // math.prod(shape[1:]))

        def chunks() -> Iterator[Floats]:
            with path.open("rb") as file:
                file.seek(offset)
                for first in range(0, shape[0], step):
                    raw = np.empty((min(step, shape[0] - first), *shape[1:]), STORED_TYPES[dtype])
                    if file.readinto(raw.data) != raw.nbytes:
                        raise ModelFileError(f"{path}: it shrank while being read. Try again.")
                    if dtype == "BF16":
                        yield np.left_shift(raw, 16, dtype=np.uint32).view(np.float32)
                    else:
                        yield raw.astype(np.float32, copy=False)

        return cls(shape, chunks)

    @classmethod
    def stack(cls, matrices: "Sequence[CheckpointTensor]") -> "CheckpointTensor":
        shape = (len(matrices), *matrices[0].shape)
        return cls(shape, lambda: (matrix.read()[None] for matrix in matrices))

    @classmethod
    def concatenate(cls, parts: "Sequence[CheckpointTensor]") -> "CheckpointTensor":
        shape = (sum(part.shape[0] for part in parts), *parts[0].shape[1:])
        return cls(shape, lambda: (chunk for part in parts for chunk in part.chunks()))

    def read(self) -> Floats:
        return np.concatenate(list(self.chunks()))

    def rows_of_each(self, start: int, stop: int) -> "CheckpointTensor":
        """[:, start:stop] of a stack of matrices."""
        shape = (self.shape[0], stop - start, self.shape[2])
        return CheckpointTensor(shape, lambda: (chunk[:, start:stop] for chunk in self.chunks()))

    def map(self, change: Callable[[Floats], Floats], *shape: int) -> "CheckpointTensor":
        """`change` gets the whole tensor. Its result is given `shape`, by default the old one."""
        shape = shape or self.shape
        return CheckpointTensor(shape, lambda: iter([change(self.read()).reshape(shape)]))
