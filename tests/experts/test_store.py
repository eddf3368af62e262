import mmap
import re
from contextlib import closing
from pathlib import Path

import numpy as np
import pytest

from esker.device import Buffer, Queue
from esker.device.session import Session
from esker.experts import store as module
from esker_conformance import tiny
from tests.api.rig import Card


def test_neighbours_share_a_copy_within_one_pinned_block(monkeypatch):
    bank = tiny.transformer().blocks[0].experts.experts
    size = bank.record_bytes
    monkeypatch.setattr(module, "PIN_AT_ONCE", 4 * size)
    with Card() as card, closing(Session(card)) as session:
        store = module.ExpertStore(session, [bank])
        store.pin(8 * size)
        experts, address = np.array([0, 2, 3, 4, 5, 6, 7, 8]), session.allocate(8 * size)
        copies, upload = [], card.upload
        card.upload = lambda at, source, queue: (copies.append(source.nbytes), upload(at, source))
        store.upload_packed(experts, address, Queue.COPY)
        records = session.read(address, np.uint8, 8, size)
    assert copies == [size, 2 * size, 4 * size, *(part.data[8].nbytes for part in bank.parts)]
    for part, offset in zip(bank.parts, bank.offsets, strict=True):
        expected = part.data[experts].reshape(8, -1)
        np.testing.assert_array_equal(records[:, offset : offset + expected.shape[1]], expected)


@pytest.mark.skipif(
    not Path("/sys/kernel/mm/transparent_hugepage").exists(), reason="the system has no huge pages"
)
@pytest.mark.parametrize("flags", [0, mmap.MAP_POPULATE], ids=["untouched", "already placed"])
def test_huge_pages_are_asked_for_unless_the_driver_has_placed_the_memory(flags):
    bank = tiny.transformer().blocks[0].experts.experts
    nbytes = bank.count * bank.record_bytes
    memory = np.frombuffer(mmap.mmap(-1, nbytes, mmap.MAP_PRIVATE | flags), np.uint8)
    with Card() as card:
        card.allocate_pinned = lambda nbytes: Buffer(memory.ctypes.data, nbytes)
        module.ExpertStore(Session(card), [bank]).pin(nbytes)
    maps = Path("/proc/self/smaps").read_text()
    areas = re.findall(r"^(\w+)-(\w+) .*?^VmFlags:(.*?)$", maps, re.MULTILINE | re.DOTALL)
    [marks] = [m for low, high, m in areas if int(low, 16) <= memory.ctypes.data < int(high, 16)]
    assert ("hg" in marks.split()) == (not flags)
