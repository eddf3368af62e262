"""The KV pages and recurrent state of a stage's sequences."""

from collections import Counter
from dataclasses import dataclass, field

import numpy as np
from numpy.typing import NDArray

from ..device.session import Session
from ..device.slabs import GrowingSlabs, Lease, SlabAllocator
from ..errors import EskerError, MemoryBudgetError
from ..tensor import MAX_SEQUENCES, PAGE_TOKENS, PAGES, STATES
from .layout import Parts, Record, SavedSequence, StateLayout

PAGE_ENTRY_BYTES = MAX_SEQUENCES * 8
"""One row of the table of addresses."""


def pages_for(tokens: int) -> int:
    return -(-tokens // PAGE_TOKENS)


def most_pages(context: int, sequences: int) -> int:
    """Each sequence's last page may be part empty."""
    return pages_for(context) + sequences - 1


def table_bytes(context: int) -> int:
    """STATES is one row of addresses, and PAGES follows it with a row per page."""
    return (1 + pages_for(context)) * PAGE_ENTRY_BYTES


@dataclass(frozen=True)
class Homes:
    """Where each kind of state lies, and the side that copies it: the device, or the CPU."""

    pages_side: Session
    pages: SlabAllocator | GrowingSlabs
    states_side: Session
    states_address: int


@dataclass
class _Sequence:
    slot: int
    length: int = 0
    pages: list[Lease] = field(default_factory=list)


def _table_addresses(start: int) -> dict[str, int]:
    return {STATES.name: start, PAGES.name: start + PAGE_ENTRY_BYTES}


def _joined(record: Record, parts: Parts, *rows: int) -> NDArray[np.uint8]:
    array = np.zeros((*rows, record.nbytes), np.uint8)
    for name, part in record.parts.items():
        if name not in parts or parts[name].shape != array[..., part].shape:
            raise EskerError(f"The saved sequence lacks this model's {name}.")
        array[..., part] = parts[name]
    return array


class Sequences:
    """Forks share pages until one of them writes. A sequence begins when it is first written."""

    def __init__(
        self,
        session: Session,
        homes: Homes,
        layout: StateLayout,
        context: int,
        capacity: int,
        table_address: int,
    ) -> None:
        self._session, self._homes, self._layout = session, homes, layout
        self._context = context
        self._open: dict[int, _Sequence] = {}
        self._free_slots = list(reversed(range(capacity)))
        self._users: Counter[Lease] = Counter()
        self._table = session.pinned(np.uint64, 1 + pages_for(context), MAX_SEQUENCES)
        self._table_address = table_address
        self._changed_rows = {0}
        states = homes.states_address + layout.recurrent.nbytes * np.arange(capacity)
        self._table[0, :capacity] = states
        self.tables_on_device = _table_addresses(table_address)
        self.tables_in_ram = _table_addresses(self._table.ctypes.data)

    @property
    def page_bytes_in_use(self) -> int:
        return len(self._users) * self._layout.page.nbytes

    def length(self, sequence: int) -> int:
        return self._open[sequence].length if sequence in self._open else 0

    def extend(self, sequence: int, start: int, end: int) -> int:
        """Makes positions `start` to `end` writable, forgets any after them, and gives the slot."""
        length = self.length(sequence)
        if start > length or (0 < start < length and self._layout.recurrent.nbytes):
            raise ValueError(f"sequence {sequence} is at position {length}, not {start}")
        if end > self._context:
            raise EskerError(
                f"{end} tokens do not fit in a context of {self._context}. Raise --context."
            )
        entry = self._open.get(sequence) or self._begin(sequence)
        self.truncate(sequence, start)
        if self._layout.page.nbytes:
            if start % PAGE_TOKENS and self._users[entry.pages[-1]] > 1:
                self._unshare_last_page(entry)
            if missing := pages_for(end) - len(entry.pages):
                for page in self._homes.pages.lease_each(missing):
                    self._append(entry, page)
        entry.length = end
        return entry.slot

    def truncate(self, sequence: int, length: int) -> None:
        entry = self._open[sequence]
        entry.length = length
        unused = []
        while len(entry.pages) > pages_for(length):
            page = entry.pages.pop()
            self._users[page] -= 1
            if not self._users[page]:
                del self._users[page]
                unused.append(page)
        if unused:
            self._homes.pages.release(*unused)

    def release(self, sequence: int) -> None:
        if sequence in self._open:
            self.truncate(sequence, 0)
            self._free_slots.append(self._open.pop(sequence).slot)

    def fork(self, source: int, target: int) -> None:
        original, copy = self._open[source], self._begin(target)
        copy.length = original.length
        for page in original.pages:
            self._append(copy, page)
        if nbytes := self._layout.recurrent.nbytes:
            self._homes.states_side.device.copy(self._state(copy), self._state(original), nbytes)

    def checkpoint(self, sequence: int) -> Parts:
        """Its recurrent state."""
        record = self._layout.recurrent
        state = np.empty(record.nbytes, np.uint8)
        self._session.finish()
        if state.size:
            self._homes.states_side.device.download(state, self._state(self._open[sequence]))
        self._session.finish()
        return {name: state[part] for name, part in record.parts.items()}

    def rewind(self, sequence: int, length: int, checkpoint: Parts) -> None:
        """To the position at which the checkpoint was taken."""
        state = _joined(self._layout.recurrent, checkpoint)
        self.truncate(sequence, length)
        if state.size:
            self._homes.states_side.device.upload(self._state(self._open[sequence]), state)
        self._session.finish()

    def save(self, sequence: int) -> SavedSequence:
        entry, record = self._open[sequence], self._layout.page
        pages = np.empty((len(entry.pages), record.nbytes), np.uint8)
        self._session.finish()
        for row, page in zip(pages, entry.pages, strict=True):
            self._homes.pages_side.device.download(row, page.address)
        parts = {name: pages[:, part] for name, part in record.parts.items()}
        return SavedSequence(entry.length, parts | self.checkpoint(sequence))

    def load(self, sequence: int, saved: SavedSequence) -> None:
        pages = _joined(self._layout.page, saved.parts, pages_for(saved.length))
        _joined(self._layout.recurrent, saved.parts)  # a mistake should change nothing
        self.extend(sequence, 0, saved.length)
        for row, page in zip(pages, self._open[sequence].pages, strict=False):
            self._homes.pages_side.device.upload(page.address, row)
        self.rewind(sequence, saved.length, saved.parts)

    def upload_tables(self) -> None:
        if self._changed_rows:
            first, last = min(self._changed_rows), max(self._changed_rows)
            address = self._table_address + first * self._table.strides[0]
            self._session.device.upload(address, self._table[first : last + 1])
            self._changed_rows.clear()

    def _begin(self, sequence: int) -> _Sequence:
        if sequence in self._open:
            raise ValueError(f"sequence {sequence} exists")
        if not self._free_slots:
            raise MemoryBudgetError("Too many sequences at once. Raise `parallel`.")
        self._open[sequence] = _Sequence(self._free_slots.pop())
        return self._open[sequence]

    def _state(self, entry: _Sequence) -> int:
        return int(self._table[0, entry.slot])

    def _append(self, entry: _Sequence, page: Lease) -> None:
        entry.pages.append(page)
        self._users[page] += 1
        self._table[len(entry.pages), entry.slot] = page.address
        self._changed_rows.add(len(entry.pages))

    def _unshare_last_page(self, entry: _Sequence) -> None:
        (own,) = self._homes.pages.lease_each(1)
        shared = entry.pages.pop()
        self._users[shared] -= 1
        self._homes.pages_side.device.copy(own.address, shared.address, self._layout.page.nbytes)
        self._append(entry, own)
