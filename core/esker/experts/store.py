"""Every expert's home on the host: pinned RAM, a slot of the RAM tier, or the mapped file."""

from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from itertools import pairwise

import numpy as np
from numpy.typing import NDArray

from ..device import Device, Queue
from ..device.session import Session
from ..errors import MemoryBudgetError, ModelFileError
from ..host import view
from ..host.system import prefer_huge_pages, read_file_range
from ..tensor import ExpertBank
from .tier import Experts, RamTier, warn_of_pinning_limit

PIN_AT_ONCE = 1 << 30
_READERS = 8


class ExpertStore:
    def __init__(self, session: Session, banks: Sequence[ExpertBank], tiered: bool = False) -> None:
        self._session = session
        self.banks = banks
        self.firsts = np.array([bank.first for bank in banks], np.int32)
        self.bank_of = np.repeat(np.arange(len(banks)), [bank.count for bank in banks])
        self.offsets = np.array([bank.offsets for bank in banks], np.uint64)[self.bank_of]
        self.record_bytes = np.array([bank.record_bytes for bank in banks])[self.bank_of]
        self.table = np.concatenate([bank.host_addresses() for bank in banks])
        """[expert, 3]: the host addresses of its matrices."""
        self.records = np.zeros(len(self.table), np.uint64)
        """The address of its pinned record, or 0."""
        self._follows = np.zeros(len(self.table), bool)  # the expert before, in one pinned block
        self.tier = RamTier(session, banks, self.table, self.records) if tiered else None

    def is_pinned(self, bank: ExpertBank) -> bool:
        return self.tier.is_pinned if self.tier else bool(self.records[bank.first])

    def read_ahead(self, experts: Experts) -> None:
        """For a caller that goes through all experts in order, and will hold these next."""
        if self.tier:
            self.tier.fetch(experts, sweeping=True)

    def hold(self, experts: Experts) -> None:
        """Until `release` they stay where `table` says, and in RAM if it has room."""
        if self.tier:
            self.tier.hold(experts)
            self.tier.fetch(experts)
            self.tier.wait()

    def release(self, experts: Experts) -> None:
        if self.tier:
            self.tier.release(experts)

    def abandon(self) -> None:
        if self.tier:
            self.tier.abandon()

    def close(self) -> bool:
        """False if a read may still write to its memory."""
        return not self.tier or self.tier.close()

    def upload(self, expert: int, address: int, queue: Queue, to: Device | None = None) -> None:
        """Copies the expert to a record on the store's device, or on another."""
        device = to or self._session.device
        if record := self.records[expert]:
            device.upload(address, view(record, np.uint8, self.record_bytes[expert]), queue)
            return
        bank = self.banks[self.bank_of[expert]]
        for part, offset, home in zip(bank.parts, bank.offsets, self.table[expert], strict=True):
            device.upload(address + offset, view(home, np.uint8, part.nbytes // bank.count), queue)

    def upload_packed(self, experts: NDArray[np.intp], address: int, queue: Queue) -> None:
        """Copies experts of one size to consecutive records. Neighbours go in one copy."""
        if not len(experts):
            return
        size = int(self.record_bytes[experts[0]])
        joined = (np.diff(experts) == 1) & self._follows[experts[1:]]
        for start, end in pairwise([0, *(1 + np.flatnonzero(~joined)).tolist(), len(experts)]):
            expert, target = int(experts[start]), address + start * size
            if end - start == 1:
                self.upload(expert, target, queue)
            else:
                records = view(self.records[expert], np.uint8, (end - start) * size)
                self._session.device.upload(target, records, queue)

    def pin(self, budget: int) -> None:
        """Moves experts into pinned RAM, up to `budget` bytes or as far as the driver allows."""
        ends = np.cumsum(self.record_bytes)
        starts = ends - self.record_bytes
        first, wanted, at_once = 0, int(np.searchsorted(ends, budget, "right")), PIN_AT_ONCE
        moves: Iterator[None] = iter(())
        with ThreadPoolExecutor(_READERS) as readers:
            while first < wanted:
                last = min(wanted, int(np.searchsorted(ends, starts[first] + at_once, "right")))
                if last == first:
                    warn_of_pinning_limit(int(starts[first]))
                    break
                nbytes = int(ends[last - 1] - starts[first])
                try:
                    block = self._session.pinned(np.uint8, nbytes, zeroed=False)
                except MemoryBudgetError:
                    at_once = nbytes // 2
                    continue
                prefer_huge_pages(block)
                records = np.split(block, starts[first + 1 : last] - starts[first])
                list(moves)  # one block is read while the next is pinned
                moves = readers.map(self._move, range(first, last), records)
                self._follows[first + 1 : last] = True
                first = last
            list(moves)

    def _move(self, expert: int, record: NDArray[np.uint8]) -> None:
        bank = self.banks[self.bank_of[expert]]
        index = expert - bank.first
        for part, offset in zip(bank.parts, bank.offsets, strict=True):
            target = record[offset : offset + part.nbytes // bank.count]
            if part.source is None:
                target[:] = part.data[index].reshape(-1)
                continue
            try:
                start = part.source.offset + index * part.data.strides[0]
                read_file_range(part.source.path, start, target)
            except OSError as error:
                raise ModelFileError(
                    f"{part.source.path}: cannot read {part.name} ({error}). Check the file."
                ) from error
        self.records[expert] = record.ctypes.data
        self.table[expert] = self.records[expert] + self.offsets[expert]
