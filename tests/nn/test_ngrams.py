"""The n-gram hashes, and the table that stays on disk."""

import itertools
import mmap
import threading
import time
from concurrent.futures import wait
from contextlib import closing
from dataclasses import replace

import numpy as np
import pytest

from esker.device import ReferenceDevice
from esker.engine.inputs import looked_up
from esker.engine.messages import Span
from esker.errors import MemoryBudgetError, ModelFileError
from esker.nn import NgramEmbedding, table
from esker.nn.model import trace_layers
from esker.tensor import BLOCK_TYPES, Weight
from esker.tensor.weight import FileRange
from esker_conformance.tiny import open_stage
from esker_conformance.tiny_flash import flash, flash_file

IQ4_NL = next(each for each in BLOCK_TYPES if each.name == "IQ4_NL")
MULTIPLIERS = [23703573157769, 20109073645365, 8052911324071]
SIZES, RESET = [20000003, 20000023, 20000033, 20000047], 248044
OFFSETS = [0, 100_000_000, 200_000_000, 300_000_000]


def row_ids_by_hand(text):
    for at, token in enumerate(text):
        last = text[at - 1] if at > 0 else RESET
        before = text[at - 2] if at > 1 and last != RESET else RESET
        two = token * MULTIPLIERS[0] ^ last * MULTIPLIERS[1]
        hashes = [two, two, *[two ^ before * MULTIPLIERS[2]] * 2]
        yield [h % size + offset for h, size, offset in zip(hashes, SIZES, OFFSETS, strict=True)]


def test_hashes_keep_all_their_bits_and_stop_at_the_reset_token():
    constants = (np.array(each, np.uint64) for each in (MULTIPLIERS, OFFSETS, SIZES))
    ngrams = NgramEmbedding(None, *constants, RESET)
    text = [248319, 248318, 5, RESET, 248046, 7, RESET, RESET, 0, 248319]
    assert ngrams.row_ids([-1] * 7 + text).tolist() == list(row_ids_by_hand(text))
    one_by_one = [ngrams.last_row_ids([*[-1] * 7, *text][at : at + 8]) for at in range(len(text))]
    assert one_by_one == list(row_ids_by_hand(text))


@pytest.fixture
def on_disk(tmp_path):
    """A table of the published size, as a file with holes. Only the rows `ids` are written."""
    rows, start, rng = 320_001_536, 4128, np.random.default_rng(0)
    ids = np.append(rng.choice(rows, 700, replace=False), [0, rows - 1])
    values = rng.integers(1, 256, (len(ids), 90), np.uint8)
    with (tmp_path / "table").open("w+b") as file:
        for row, content in zip(ids.tolist(), values, strict=True):
            file.seek(start + 90 * row)
            file.write(content.tobytes())
        file.flush()
        mapped = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)
    data = np.frombuffer(mapped, np.uint8, offset=start).reshape(rows, 90)
    return (
        Weight("table", IQ4_NL, (rows, 160), data, FileRange(tmp_path / "table", start)),
        ids,
        values,
    )


@pytest.mark.parametrize("count", [16, 702])
def test_rows_past_4_gib_are_read_in_the_order_asked(on_disk, count):
    weight, ids, values = on_disk
    disk = table.DiskTable(weight)
    disk.read_ahead(ids[::-1])
    np.testing.assert_array_equal(disk.read(ids[-count:]), values[-count:])


def test_the_disk_gets_hints_only_while_reads_stall(on_disk, monkeypatch):
    weight, ids, values = on_disk
    disk, hints = table.DiskTable(weight), []
    monkeypatch.setattr(table, "start_reading", lambda _, offsets, __: hints.append(offsets))

    def hinted(reads, seconds_each):
        monkeypatch.setattr(table, "perf_counter", itertools.count(0, seconds_each).__next__)
        hints.clear()
        for _ in range(reads):
            np.testing.assert_array_equal(disk.read(ids[:16]), values[:16])
        return len(hints)

    assert hinted(100, seconds_each=5e-6) == 32
    assert hinted(100, seconds_each=1e-4) == 99
    assert hints[-1] == (weight.source.offset + 90 * ids[:16]).tolist()


def test_a_batch_is_read_in_parallel_and_reading_ahead_does_not_wait(on_disk, monkeypatch):
    weight, ids, _ = on_disk
    disk, take = table.DiskTable(weight), table.DiskTable._take
    monkeypatch.setattr(table.DiskTable, "_take", lambda *given: time.sleep(0.5) or take(*given))
    disk.read_ahead(ids)
    assert not any(share.done() for share in disk._ahead[-1:])
    assert not wait(disk._ahead, timeout=8).not_done  # one after the other they take 16 s


def test_a_disk_that_never_answers_ends_in_an_error_and_leaves_no_thread(on_disk, monkeypatch):
    released, before = threading.Event(), set(threading.enumerate())
    monkeypatch.setattr(table, "_PATIENCE", 0.1)
    monkeypatch.setattr(table.DiskTable, "_take", lambda *_: released.wait(30))
    disk = table.DiskTable(on_disk[0])
    with pytest.raises(ModelFileError, match="The disk gave no rows of table"):
        disk.read(on_disk[1])
    disk.close()
    released.set()
    for thread in set(threading.enumerate()) - before:
        thread.join(10)
        assert not thread.is_alive()


def test_a_table_in_ram_counts_against_the_budget(monkeypatch):
    device, calls = ReferenceDevice(), []
    for name in ("keep_in_memory", "close"):
        monkeypatch.setattr(NgramEmbedding, name, lambda _, name=name: calls.append(name))
    nbytes = flash_file().weights["per_layer_token_embd.weight"].nbytes
    with pytest.raises(MemoryBudgetError, match="Leave out --table-in-ram"):
        open_stage(flash(), device, device, table_in_ram=True, ram=nbytes)
    with closing(open_stage(flash(), device, device, table_in_ram=True, ram=1 << 30)) as stage:
        assert stage.plan.budget == (1 << 30) - nbytes
    assert calls == ["keep_in_memory", "close"]


def test_a_table_in_ram_no_longer_needs_its_file(tmp_path, monkeypatch):
    monkeypatch.setattr(table, "_PIECE_BYTES", 1000)
    values = np.random.default_rng(0).integers(1, 256, (50, 90), np.uint8)
    path = tmp_path / "table"
    path.write_bytes(bytes(32) + values.tobytes())
    unread = np.zeros_like(values)
    disk = table.DiskTable(Weight("table", IQ4_NL, (50, 160), unread, FileRange(path, 32)))
    disk.keep_in_memory()
    path.unlink()
    np.testing.assert_array_equal(disk.read(np.arange(50)), values)


def test_a_span_brings_its_own_history_and_announces_what_follows(monkeypatch):
    program, text = trace_layers(flash(), range(1))[0], list(range(10, 40))
    announced = []
    monkeypatch.setattr(NgramEmbedding, "read_ahead", lambda _, run: announced.append(run))
    whole = looked_up(program, [Span.of(0, text, 0, 30)])["ngrams"]
    parts = looked_up(program, [Span.of(0, text, 1, 3), Span.of(1, text, 20, 30)])["ngrams"]
    np.testing.assert_array_equal(parts, whole[[1, 2, *range(20, 30)]])
    assert announced == [[-1] * 4 + text[:5]]
    with pytest.raises(ValueError, match="tokens before each span"):
        looked_up(program, [Span(0, 20, text[20:])])


@pytest.mark.parametrize(
    ("key", "value"),
    [
        ("head_offsets", [0, 101, 204, 312]),
        ("head_vocab_sizes", [101, 0, 107, 109]),
        ("head_vocab_sizes", [101, 103, 107]),
        ("layer_multipliers", [3, 5]),
        ("ngram_size", 1),
    ],
)
def test_hashes_that_would_leave_the_table_are_refused(key, value):
    file = replace(flash_file(), metadata={**flash_file().metadata, f"qwen4exp.ple.{key}": value})
    with pytest.raises(ModelFileError, match="do not fit their table"):
        NgramEmbedding.load(file, "per_layer_token_embd.weight")
