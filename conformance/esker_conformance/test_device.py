"""The Device contract: memory, copies, queues and replays."""

import itertools
from contextlib import closing

import numpy as np
import pytest

from esker.device import Queue, ReferenceDevice
from esker.device.session import Session
from esker.errors import MemoryBudgetError
from esker.host import view
from esker.tensor import EXPERTS, PAGES, Bindings, KVLayout, Program, Tensor, ops

from .any_op import case_for
from .case import require
from .guarded import GuardedMemory, poisoned
from .test_matrices import expert_case, matmul_case
from .timing import on_processor

MARGIN = 259
"""Odd, so that no copy is aligned."""
SIZES = (1, 4099, 3_000_001)
every_queue = pytest.mark.parametrize("queue", Queue, ids=lambda queue: queue.name)
every_host_memory = pytest.mark.parametrize("memory", ["pinned", "pageable"])


@pytest.fixture
def session(device):
    with closing(Session(device)) as opened:
        yield opened


def noise(rng, nbytes):
    return np.frombuffer(rng.bytes(nbytes), np.uint8).copy()


def on_host(session, memory, values):
    if memory == "pageable":
        return values.copy()
    pinned = session.pinned(np.uint8, len(values))
    pinned[:] = values
    return pinned


def on_device(session, values):
    address = session.allocate(values.nbytes)
    session.write(address, values)
    return address


def assert_copied(after, before, values):
    """`values` lie between the margins, which are as they were."""
    expected = np.concatenate([before[:MARGIN], values, before[-MARGIN:]])
    wrong = np.flatnonzero(after != expected) - MARGIN
    assert not len(wrong), f"a copy of {len(values)} bytes is wrong from byte {wrong[0]}"


def test_allocations_are_aligned_and_apart(device):
    sizes = (1, 255, 257, 70001)
    buffers = [make(n) for make in (device.allocate, device.allocate_pinned) for n in sizes]
    spans = sorted((each.address, each.address + each.nbytes) for each in buffers)
    for buffer in buffers:
        device.free(buffer)
    assert [each.nbytes for each in buffers] == [*sizes, *sizes]
    assert all(start and start % 256 == 0 for start, _ in spans), "a buffer is not aligned"
    assert all(a[1] <= b[0] for a, b in itertools.pairwise(spans)), "two buffers overlap"


@every_queue
@every_host_memory
def test_upload(session, rng, memory, queue):
    for nbytes in SIZES:
        before, values = noise(rng, nbytes + 2 * MARGIN), noise(rng, nbytes + 1)
        address, source = on_device(session, before), on_host(session, memory, values)[1:]
        source.flags.writeable = False  # as a mapped model file is
        session.device.upload(address + MARGIN, source, queue)
        session.finish(queue)
        assert_copied(session.read(address, np.uint8, len(before)), before, values[1:])


@every_queue
@every_host_memory
def test_download(session, rng, memory, queue):
    for nbytes in SIZES:
        before, values = noise(rng, nbytes + 2 * MARGIN), noise(rng, nbytes + 1)
        target, address = on_host(session, memory, before), on_device(session, values)
        session.device.download(target[MARGIN:-MARGIN], address + 1, queue)
        session.finish(queue)
        assert_copied(target, before, values[1:])


def reachable(session, place, values):
    """The address of a copy of `values` on the device, or in pinned memory that it can use."""
    if place == "device":
        return on_device(session, values)
    if not (session.device.info.maps_pinned or session.device.info.is_host):
        pytest.skip("unsupported: it cannot use pinned memory as its own")
    return on_host(session, "pinned", values).ctypes.data


@pytest.mark.parametrize("source", ["device", "pinned"])
@pytest.mark.parametrize("target", ["device", "pinned"])
def test_copy(session, rng, source, target):
    for nbytes in SIZES:
        before, values = noise(rng, nbytes + 2 * MARGIN), noise(rng, nbytes + 1)
        end, start = reachable(session, target, before), reachable(session, source, values)
        session.device.copy(end + MARGIN, start + 1, nbytes)
        assert_copied(session.read(end, np.uint8, len(before)), before, values[1:])


@every_queue
@every_host_memory
def test_copy_from_host_to_host(session, rng, memory, queue):
    """Pages and tables that a stage keeps in pinned memory are saved and loaded so."""
    for nbytes in SIZES:
        before, values = noise(rng, nbytes + 2 * MARGIN), noise(rng, nbytes)
        address = reachable(session, "pinned", before)
        source, target = on_host(session, memory, values), on_host(session, memory, before)
        session.device.upload(address + MARGIN, source, queue)
        session.device.download(target[MARGIN:-MARGIN], address + MARGIN, queue)
        session.finish(queue)
        assert_copied(view(address, np.uint8, len(before)), before, values)
        assert_copied(target, before, values)


def keep_busy(session, queue):
    """Queues enough that whatever does not wait for it will overtake it."""
    load = session.pinned(np.uint8, 16 << 20)
    address = session.allocate(load.nbytes)
    for _ in range(8):
        session.device.upload(address, load, queue)


@every_queue
def test_a_queue_keeps_its_order(session, rng, queue):
    versions = [on_host(session, "pinned", noise(rng, 4096)) for _ in range(6)]
    seen, address = session.pinned(np.uint8, 6, 4096), session.allocate(4096)
    keep_busy(session, queue)
    for version, row in zip(versions, seen, strict=True):
        session.device.upload(address, version, queue)
        session.device.download(row, address, queue)
    session.finish(queue)
    assert np.array_equal(seen, versions), "an event was done early, or a copy overtook another"


@every_queue
def test_a_queue_waits_for_an_event_of_the_other(session, rng, queue):
    device, (other,) = session.device, set(Queue) - {queue}
    address, new = (
        on_device(session, noise(rng, 4096)),
        on_host(session, "pinned", noise(rng, 4096)),
    )
    seen = session.pinned(np.uint8, 4096)
    keep_busy(session, other)
    device.upload(address, new, other)
    device.after(event := device.record(other), queue)
    device.download(seen, address, queue)
    session.finish(queue)
    assert np.array_equal(seen, new), f"{queue.name} did not wait for an event of {other.name}"
    session.wait(event)
    assert event.done(), "an event that was done is no longer"


def test_a_launch_keeps_its_place_among_copies(device, rng):
    """As a prompt's experts arrive: on the other queue, and into memory that was just in use."""
    case = matmul_case(rng, ["Q8_0"], 1, 1184, [131])
    require(device, case.op, 1)
    program, (expected,) = Program((case.op,), rows=1), case.run(device)[0]
    with closing(GuardedMemory(device)) as memory:
        session, (addresses, _) = memory.session, case.place(program, memory)
        executable = device.compile(program, Bindings(addresses))
        x, blank = session.pinned(np.float32, 2, 1184)
        x[:], seen = case.inputs[case.op.x][0], session.pinned(np.float32, 1, 131)
        session.write(addresses[case.op.x], blank)
        keep_busy(session, Queue.COPY)
        device.upload(addresses[case.op.x], x, Queue.COPY)
        device.after(device.record(Queue.COPY))
        executable.launch(1, 0)
        device.download(seen, addresses[case.op.outs[0]])
        device.after(device.record(), Queue.COPY)
        device.upload(addresses[case.op.x], blank, Queue.COPY)
        session.finish(Queue.COPY)
        session.finish()
        assert np.array_equal(seen, expected), "a launch overtook a copy, or a copy a launch"


def assert_still_works(device, rng):
    with closing(Session(device)) as session:
        values = noise(rng, 1 << 20)
        assert np.array_equal(session.read(on_device(session, values), np.uint8, 1 << 20), values)
    case = matmul_case(rng, ["Q8_0"], 1, 1184, [131])
    if device.supports(case.op) and device.info.takes(1):
        case.check(device)


@pytest.mark.parametrize("allocate", ["allocate", "allocate_pinned"])
def test_an_impossible_allocation_is_refused(device, rng, allocate):
    with pytest.raises(MemoryBudgetError):
        getattr(device, allocate)(1 << 58)
    assert_still_works(device, rng)


@pytest.mark.alone
def test_memory_runs_out_and_comes_back(device, rng):
    if on_processor(device) or device.info.kind == "integrated":
        pytest.skip("unsupported: its memory is the host's, and running out ends other programs")

    def pieces_that_fit():
        buffers = []
        try:
            while len(buffers) < 24:  # a driver that overcommits never refuses
                buffers.append(device.allocate(device.info.free_memory // 16))
        except MemoryBudgetError:
            pass
        for buffer in buffers:
            device.free(buffer)
        return len(buffers)

    first = pieces_that_fit()
    assert first >= 12, f"only {first} sixteenths of the memory that it calls free are there"
    assert_still_works(device, rng)
    assert pieces_that_fit() >= first - 1, "memory that was freed did not come back"


@pytest.mark.alone
def test_the_count_of_memory_in_use_is_true(device):
    """`--vram` is only as good as this."""
    if (before := device.memory_in_use()) is None:
        pytest.skip("unsupported: its driver does not count memory")
    nbytes = 256 << 20
    with closing(Session(device)) as session:
        session.write(session.allocate(nbytes), np.zeros(nbytes, np.uint8))
        held = device.memory_in_use() - before
    kept = device.memory_in_use() - before
    assert 0.9 * nbytes <= held <= 1.2 * nbytes, f"{nbytes} bytes are counted as {held}"
    assert kept <= 0.2 * nbytes, f"{kept} bytes are still counted once they are freed"


def attention_case(rng, rows):
    where = Tensor(1, np.int32), Tensor(1, np.int32)
    op = ops.Attention(Tensor(384), *where, KVLayout(0, 3, 64), 0.2, Tensor(384))
    return case_for(op, rows, 200, rng)


@pytest.mark.parametrize("table", [EXPERTS, PAGES], ids=lambda table: table.name)
def test_a_replay_follows_its_tables(device, rng, table):
    """Slabs change hands between steps, so a graph may remember no address that a table gave."""
    case = expert_case(rng, ["Q8_0"] * 3, 4) if table is EXPERTS else attention_case(rng, 4)
    require(device, case.op, 4)
    program, out = Program((case.op,), rows=4), case.op.outputs[0]
    with closing(GuardedMemory(device)) as memory:
        session, (addresses, _) = memory.session, case.place(program, memory)
        executable = device.compile(program, Bindings(addresses))
        results = []
        for _ in range(3):
            session.write(addresses[out], poisoned(np.float32, 4, out.width))
            executable.launch(4, 0)
            results.append(memory.read(addresses[out]))
            entries = memory.read(addresses[table.name])
            for at in np.flatnonzero(entries):
                block = memory.read(int(entries[at]))
                session.write(int(entries[at]), poisoned(np.uint8, block.nbytes))
                entries[at] = memory.place(block, table.name)
            session.write(addresses[table.name], entries)
    case.compare(
        ([results[0]], []),
        (case.run(ReferenceDevice(device.info.precision))[0], []),
        device.info.tolerance(case.op),
    )
    for later in results[1:]:
        assert later.tobytes() == results[0].tobytes(), f"a replay of {case.op} read old memory"
