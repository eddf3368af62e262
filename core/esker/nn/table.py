"""A table too large to load, of which each step needs a few scattered rows."""

from concurrent.futures import FIRST_COMPLETED, Future, ThreadPoolExecutor, wait
from time import perf_counter
from typing import TypeVar

import numpy as np
from numpy.typing import NDArray

from ..errors import ModelFileError
from ..host import map_zeros
from ..host.system import expect_scattered_reads, read_file_range, start_reading
from ..tensor import Weight

_READERS = 32
"""Each waits for one page at a time, and an SSD needs about this many requests to be busy."""

_FEW_ROWS = 512
_STALL_SECONDS, _ROW_SECONDS = 4e-5, 1e-6
"""A read that takes the first, and the second for each row, has waited for the disk."""
_HINTED_AFTER_A_STALL = 32
_PIECE_BYTES = 1 << 26
_PATIENCE = 120.0
"""Seconds in which no reader at all ends its share."""

T = TypeVar("T")
Ids = NDArray[np.int64]


class DiskTable:
    def __init__(self, weight: Weight) -> None:
        self._weight, self._rows = weight, weight.data
        self._on_disk = weight.source is not None
        self._readers = ThreadPoolExecutor(_READERS, "esker-table")
        self._ahead: list[Future[NDArray[np.uint8]]] = []
        self._reads_to_hint = _HINTED_AFTER_A_STALL
        if self._on_disk:
            expect_scattered_reads(self._rows)

    def read(self, ids: Ids) -> NDArray[np.uint8]:
        """[ids, row bytes]."""
        if len(ids) > _FEW_ROWS:
            for share in self._ahead:  # what has not begun would only be read twice
                share.cancel()
            return np.concatenate(self._results(self._start(ids)))
        return self.read_few(ids.tolist())

    def read_few(self, ids: list[int]) -> NDArray[np.uint8]:
        """Hints let the disk fetch all rows at once. From the file cache, they only cost time."""
        if self._reads_to_hint and self._on_disk and (source := self._weight.source):
            self._reads_to_hint -= 1
            length = self._rows.strides[0]
            start_reading(self._rows, [source.offset + row * length for row in ids], length)
        started = perf_counter()
        rows = self._rows.take(ids, axis=0)
        if perf_counter() - started > _STALL_SECONDS + len(ids) * _ROW_SECONDS:
            self._reads_to_hint = _HINTED_AFTER_A_STALL
        return rows

    def read_ahead(self, ids: Ids) -> None:
        """Brings them into the system's file cache, in the background."""
        if self._on_disk:
            self._ahead = self._start(ids)

    def keep_in_memory(self) -> None:
        source, nbytes = self._weight.source, self._weight.nbytes
        if source is None or not self._on_disk:
            return
        memory = map_zeros(nbytes)

        def read_piece(start: int) -> None:
            piece = memory[start : start + _PIECE_BYTES]
            read_file_range(source.path, source.offset + start, piece)

        try:
            starts = range(0, nbytes, _PIECE_BYTES)
            self._results([self._readers.submit(read_piece, start) for start in starts])
        except OSError as error:
            raise ModelFileError(
                f"{source.path}: cannot read {self._weight.name} ({error}). Check the file."
            ) from error
        self._rows, self._on_disk = memory.reshape(self._rows.shape), False

    def close(self) -> None:
        self._readers.shutdown(wait=False, cancel_futures=True)

    def _results(self, shares: list[Future[T]]) -> list[T]:
        pending = set(shares)
        while pending:
            done, pending = wait(pending, _PATIENCE, FIRST_COMPLETED)
            if not done:
                raise ModelFileError(
                    f"The disk gave no rows of {self._weight.name} in {_PATIENCE:.0f} s. Check it."
                )
        return [share.result() for share in shares]

    def _start(self, ids: Ids) -> list[Future[NDArray[np.uint8]]]:
        return [self._readers.submit(self._take, share) for share in np.array_split(ids, _READERS)]

    def _take(self, ids: Ids) -> NDArray[np.uint8]:
        return self._rows.take(ids, axis=0)  # other threads run while it waits for a page
