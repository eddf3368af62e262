"""RAM as a cache over the file, for when it cannot hold every expert."""

import logging
import os
import time
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ..device.session import PATIENCE, Session
from ..errors import DeviceError, MemoryBudgetError, ModelFileError
from ..host import available_memory, map_zeros
from ..host.sizes import format_size
from ..host.system import open_uncached, prefer_huge_pages
from ..tensor import ExpertBank
from .native import library, pointer
from .slots import all_experts, lay_out_slots, pool_bytes, two_layers

log = logging.getLogger(__name__)

Experts = NDArray[np.integer[Any]]

BLOCK_BYTES = 1 << 30
GROWTH_SECONDS = 5.0
_CLOSING_SECONDS = 5.0


@dataclass(frozen=True)
class TierSize:
    nbytes: int
    spared: int | None = None
    """If set, it grows into free memory beyond this much."""


class RamTier:
    """An expert that finds no slot is left in the file's mapping, where `table` then points."""

    def __init__(
        self,
        session: Session,
        banks: Sequence[ExpertBank],
        table: NDArray[np.uint64],
        records: NDArray[np.uint64],
    ) -> None:
        self._session, self._size, self._next_growth = session, TierSize(0), 0.0
        self._ffi, self._lib = library()
        pools = all_experts(banks)
        self._layout = lay_out_slots(pools, two_layers(banks), pool_bytes(pools))
        self._slots_with_memory, self._pageable = 0, list[NDArray[np.uint8]]()

        count, sizes = len(table), list(pools)
        self.worth = np.zeros(count, np.float32)
        """The least give way first. It may be written at any time."""
        self.slot_of, self._owners = np.full(count, -1, np.int32), np.full(count, -1, np.int32)
        self._holds = np.zeros(count, np.int32)
        self._addresses, self._pinned = np.zeros(count, np.uint64), np.zeros(count, np.uint8)
        self._record_bytes = np.repeat([b.record_bytes for b in banks], [b.count for b in banks])
        self._files = _opened(banks)
        self._banks = self._ffi.new("esker_tier_bank[]", [self._bank(b, sizes) for b in banks])
        self._arrays: dict[str, NDArray[Any]] = {
            "bank_of": np.repeat(np.arange(len(banks), dtype=np.int32), [b.count for b in banks]),
            "pools": np.array([*map(sizes.index, self._layout.sizes.tolist())], np.int32),
            "worth": self.worth,
            "holds": self._holds,
            "slot_of": self.slot_of,
            "table": table,
            "records": records,
            "addresses": self._addresses,
            "pinned": self._pinned,
            "owners": self._owners,
        }
        setup = {name: pointer(array) for name, array in self._arrays.items()}
        setup |= {"banks": self._banks, "expert_count": count, "slot_count": count}
        self.native = self._lib.esker_tier_open(self._ffi.new("esker_tier_setup*", setup))
        if not self.native:
            self._close_files()
            raise DeviceError("The system refused a thread. Raise the limit on processes.")

    @property
    def nbytes(self) -> int:
        return int(self._layout.sizes[: self._slots_with_memory].sum())

    @property
    def is_pinned(self) -> bool:
        """At least in part."""
        return bool(self._pinned[0])

    def allocate(self, size: TierSize) -> None:
        self._size = size
        while self._add_block(size.nbytes - self.nbytes):
            pass

    def grow_if_due(self) -> None:
        """Between steps. Slots that were never used may not count as taken yet."""
        if self._size.spared is None or time.monotonic() < self._next_growth:
            return
        self._next_growth = time.monotonic() + GROWTH_SECONDS
        empty = self._owners[: self._slots_with_memory] < 0
        untouched = int(self._layout.sizes[: len(empty)][empty].sum())
        if available_memory() - self._size.spared - untouched > BLOCK_BYTES:
            self._add_block(BLOCK_BYTES)

    def fill(self, wanted: NDArray[np.bool_]) -> None:
        """Reads in the best of these experts."""
        for size in np.unique(self._record_bytes):
            slots = int((self._layout.sizes[: self._slots_with_memory] == size).sum())
            experts = np.flatnonzero((self._record_bytes == size) & wanted)
            self.fetch(np.sort(experts[np.argsort(-self.worth[experts], kind="stable")[:slots]]))
            self.wait()

    def fetch(self, experts: Experts, spared: int = 0, sweeping: bool = False) -> None:
        """Starts reading. `wait` must come before their use, and before any can lose its slot."""
        distinct = np.ascontiguousarray(experts, np.int32)
        self._lib.esker_tier_fetch(self.native, pointer(distinct), len(distinct), spared, sweeping)

    def hold(self, experts: Experts) -> None:
        self._holds[experts] += 1

    def release(self, experts: Experts) -> None:
        self._holds[experts] -= 1

    def wait(self) -> None:
        before = None
        while left := self._lib.esker_tier_wait(self.native, PATIENCE):
            if left == before:
                raise self._unreadable(f"nothing came in {PATIENCE:.0f} s")
            before = left
        self.check()

    def check(self) -> None:
        if number := self._lib.esker_tier_error(self.native):
            raise self._unreadable(os.strerror(number))

    def abandon(self) -> None:
        _stuck.add(self)

    def close(self) -> bool:
        """False if something may still use its memory, which is then kept."""
        if self in _stuck or not self._lib.esker_tier_close(self.native, _CLOSING_SECONDS):
            self.abandon()
            return False
        self._pageable.clear()
        self._close_files()
        return True

    def _add_block(self, most: int) -> bool:
        first, starts = self._slots_with_memory, self._layout.starts
        if first == len(starts):
            return False
        ends = starts[first:] + self._layout.sizes[first:] - starts[first]
        if not (count := int(np.searchsorted(ends, min(most, BLOCK_BYTES), "right"))):
            return False
        slots, block = slice(first, first + count), self._block(int(ends[count - 1]))
        self._addresses[slots] = block.ctypes.data + starts[slots] - starts[first]
        self._pinned[slots] = not self._pageable
        self._slots_with_memory += count
        return True

    def _block(self, nbytes: int) -> NDArray[np.uint8]:
        if not self._pageable:
            try:
                prefer_huge_pages(block := self._session.pinned(np.uint8, nbytes, zeroed=False))
                return block
            except MemoryBudgetError:
                warn_of_pinning_limit(self.nbytes)
        self._pageable.append(map_zeros(nbytes))
        return self._pageable[-1]

    def _bank(self, bank: ExpertBank, sizes: list[int]) -> dict[str, Any]:
        parts = [
            {
                "file": self._files[part.source.path] if part.source else -1,
                "start": part.source.offset if part.source else 0,
                "mapped": part.data.ctypes.data,
                "stride": part.data.strides[0],
                "bytes": part.nbytes // bank.count,
                "offset": offset,
            }
            for part, offset in zip(bank.parts, bank.offsets, strict=True)
        ]
        return {"first": bank.first, "pool": sizes.index(bank.record_bytes), "parts": parts}

    def _unreadable(self, reason: str) -> ModelFileError:
        names = " or ".join(map(str, self._files))
        return ModelFileError(f"Experts cannot be read from {names} ({reason}). Check the file.")

    def _close_files(self) -> None:
        for descriptor in self._files.values():
            os.close(descriptor)


def warn_of_pinning_limit(pinned: int) -> None:
    log.warning(
        "The driver pinned only %s of experts. The rest run on the CPU and load more slowly;"
        " raise the limit on locked memory to pin them.",
        format_size(pinned),
    )


def _opened(banks: Sequence[ExpertBank]) -> dict[Path, int]:
    files: dict[Path, int] = {}
    for path in {part.source.path for bank in banks for part in bank.parts if part.source}:
        try:
            files[path] = open_uncached(path)
        except OSError as error:
            for descriptor in files.values():
                os.close(descriptor)
            raise ModelFileError(f"{path}: {error.strerror}. Check the file.") from error
    return files


_stuck: set[RamTier] = set()
