import errno
import json
import os
import shutil
import stat
import zipfile
from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest

from esker.errors import DeviceError, EskerError
from esker.host import storage_root
from esker.state.conversation_file import read_conversation
from esker_conformance.tiny import some_tokens
from esker_conformance.tiny_flash import flash_file
from tests.api.rig import card_backend
from tests.engine.traffic import FILES, assert_as_if_cold, finish, job, serving
from tests.formats.samples import one_line_error

both_kinds = pytest.mark.parametrize("kind", FILES)


def prompt(n, length=200):
    return [n, *some_tokens(n, length - 1)]


def parked():
    return sorted((storage_root() / "conversations").glob("*"))


@both_kinds
@pytest.mark.parametrize("place", [{"park_disk": 0}, {"park_ram": 0}], ids=["ram", "disk"])
def test_a_conversation_that_lost_its_slot_comes_back(kind, place):
    with serving(kind, parallel=1, **place) as runtime:
        first, _, again = (finish(runtime, job(prompt(n))) for n in (1, 2, 1))
    assert (again.cached, again.logprobs) == (199, first.logprobs)
    assert bool(parked()) == ("park_ram" in place)


@both_kinds
def test_conversations_survive_a_restart_under_another_placement(kind):
    with serving(kind, parallel=2) as runtime:
        before = [finish(runtime, job(prompt(n))) for n in range(3)]
    assert {stat.S_IMODE(path.stat().st_mode) for path in parked()} == {0o600}
    assert stat.S_IMODE(parked()[0].parent.stat().st_mode) == 0o700
    with card_backend(), serving(kind, backend="card", expert_cache="30%") as runtime:
        after = [finish(runtime, job(prompt(n))) for n in range(3)]
    assert [each.cached for each in after] == [199] * 3
    assert [each.logprobs for each in after] == [each.logprobs for each in before]
    assert len(parked()) == 3


def test_a_later_turn_replaces_the_earlier_on_disk():
    for length in (100, 200, 300):
        with serving() as runtime:
            cached = finish(runtime, job(prompt(1, 300)[:length])).cached
        assert (cached, len(parked())) == (max(0, length - 101), 1)


def test_the_budgets_hold():
    with serving(parallel=1) as runtime:
        finish(runtime, job(prompt(0)))
    size = parked()[0].stat().st_size
    with serving(parallel=1, park_ram=f"{2 * size}B", park_disk=f"{3 * size + 99}B") as runtime:
        seating = runtime.scheduler.seating
        for n in range(1, 8):
            finish(runtime, job(prompt(n)))
            assert seating.archive.nbytes + seating.slots.checkpoint_bytes <= 2 * size
        assert seating.archive.nbytes
    assert len(parked()) == 3
    with serving(park_ram=0) as runtime:
        assert [finish(runtime, job(prompt(n))).cached for n in (7, 5, 4)] == [199, 199, 0]


def test_a_damaged_parked_file_costs_only_time(caplog):
    with serving() as runtime:
        first = finish(runtime, job(prompt(1)))
    data = bytearray(parked()[0].read_bytes())
    data[len(data) // 2] ^= 1
    parked()[0].write_bytes(data)
    with serving() as runtime:
        again = finish(runtime, job(prompt(1)))
    assert (again.cached, again.logprobs) == (0, first.logprobs)
    assert "damaged" in caplog.text


def test_parking_leaves_a_nearly_full_disk_alone(monkeypatch, caplog):
    monkeypatch.setattr(shutil, "disk_usage", lambda _: SimpleNamespace(free=1 << 29))
    with serving() as runtime:
        finish(runtime, job(prompt(1)))
    assert not parked()
    assert "no room" in caplog.text


def test_nothing_is_parked_from_a_device_that_failed(monkeypatch):
    def fail():
        raise DeviceError("The card fell off.")

    with serving() as runtime:
        finish(runtime, job(prompt(1)))
        runtime.submit(job(prompt(2)))
        with monkeypatch.context() as patch, pytest.raises(DeviceError):
            patch.setattr(runtime.used[0].device, "record", fail)
            runtime.advance()
    assert not parked()


@pytest.fixture
def saved():
    with serving(park_disk=0) as runtime:
        first = finish(runtime, job(prompt(1, 500)))
        assert runtime.save_slot(first.slot, "chat.bin").tokens == 505
    return SimpleNamespace(job=first, path=storage_root() / "saved" / "chat.bin")


def test_save_restart_restore_and_erase(saved):
    with serving(park_disk=0) as runtime:
        assert runtime.restore_slot(2, "chat.bin").tokens == 505
        again = finish(runtime, job(prompt(1, 500)))
        assert (again.slot, again.cached, again.logprobs) == (2, 499, saved.job.logprobs)
        assert runtime.erase_slot(2) == 505
        assert finish(runtime, job(prompt(1, 500))).cached == 0


def test_a_refusal_names_the_option_that_differs(saved):
    with serving(route_resident=0.5) as runtime, one_line_error("chat.bin", "--route-resident"):
        runtime.restore_slot(0, "chat.bin")


def test_another_models_conversation_is_refused(saved):
    name, weight = next(each for each in flash_file().weights.items() if "exps" in each[0])
    tuned = {**flash_file().weights, name: replace(weight, data=weight.data[::-1].copy())}
    others = {"kind": "attention"}, {"kv": "q8"}, {"activations": "int16"}
    for other in (*others, {"file": replace(flash_file(), weights=tuned)}):
        with serving(**other) as runtime, one_line_error("chat.bin", "another model"):
            runtime.restore_slot(0, "chat.bin")


def test_no_damage_to_a_file_goes_unnoticed(saved):
    whole, rng = saved.path.read_bytes(), np.random.default_rng(0)
    model = json.loads(zipfile.ZipFile(saved.path).read("header"))["model"]
    original = read_conversation(saved.path, model)
    for length in (0, 10, len(whole) // 2, len(whole) - 1):
        saved.path.write_bytes(whole[:length])
        with one_line_error("chat.bin is damaged"):
            read_conversation(saved.path, model)
    near_ends = np.r_[rng.integers(600, size=40), -rng.integers(1, 2000, size=60)]
    for at in (*near_ends, *rng.integers(len(whole), size=20)):
        data = bytearray(whole)
        data[at] ^= 1 << rng.integers(8)
        saved.path.write_bytes(data)
        try:
            read = read_conversation(saved.path, model)
        except EskerError:
            continue
        np.testing.assert_equal(vars(read.outline), vars(original.outline))  # a date, or the like
        np.testing.assert_equal(read.state.parts, original.state.parts)
        np.testing.assert_equal(read.checkpoints, original.checkpoints)


def test_a_save_that_fails_leaves_the_earlier_one(saved, monkeypatch):
    def full(_):
        raise OSError(errno.ENOSPC, "No space left on device")

    before = saved.path.read_bytes()
    with serving(park_disk=0) as runtime:
        slot = finish(runtime, job(prompt(2))).slot
        monkeypatch.setattr(os, "fsync", full)
        with pytest.raises(OSError, match="No space"):
            runtime.save_slot(slot, "chat.bin")
    assert list(saved.path.parent.iterdir()) == [saved.path]
    assert saved.path.read_bytes() == before


def test_mistakes_with_slots(saved):
    with serving(context=400, parallel=2) as runtime:
        for name in ("../chat.bin", "/tmp/x", "", ".", "..", ".partial-a", "a/b", "a\n", "a" * 200):
            for action in (runtime.save_slot, runtime.restore_slot):
                with one_line_error("cannot name"):
                    action(0, name)
        with one_line_error("No conversation is saved as other"):
            runtime.restore_slot(0, "other")
        with one_line_error("505 tokens", "room for 400"):
            runtime.restore_slot(0, "chat.bin")
        with one_line_error("no slot 2", "0 to 1"):
            runtime.erase_slot(2)
        with one_line_error("Slot 1 is empty"):
            runtime.save_slot(1, "empty")
        runtime.submit(job(prompt(1)))
        runtime.advance()
        with one_line_error("Slot 0 is answering"):
            runtime.erase_slot(0)


def test_a_file_that_another_server_replaced_is_read_as_it_now_is():
    """Both have the same tokens, but their checkpoints lie elsewhere."""
    parted = [*prompt(1, 500)[:400], *prompt(2, 50)]
    with serving(chunk=100) as other:
        finish(other, job(prompt(1, 500)))
        with serving(chunk=128) as earlier:
            finish(earlier, job(prompt(1, 500)))
        with serving() as runtime:
            other.close()
            again = finish(runtime, job(parted))
    assert_as_if_cold("recurrent", again)
    assert again.cached == 300
