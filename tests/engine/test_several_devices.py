"""The stand-in card has the CPU's kernels, so every split must give the CPU's very bits."""

import threading
import time
from contextlib import closing
from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest

from esker.device import API_VERSION, Backend
from esker.engine.messages import Batch, Result, Span
from esker.engine.relay import Relay
from esker.errors import DeviceError
from esker.experts import ExpertCounts
from esker.host.times import Times
from esker.placement import model_planner
from esker.placement.plan import Handoff
from esker.placement.planner import plan_stage
from esker_conformance.tiny import some_tokens
from tests.api.rig import MIB, Card, plugin
from tests.engine.traffic import FILES, assert_as_if_cold, finish, job, serving
from tests.formats.samples import one_line_error

SPLITS = {
    "two cards": {"device": ["card:0", "card:1"], "expert_cache": "40%"},
    "one card twice": {"device": ["card:0=20MiB", "card:0=30MiB"], "expert_cache": "40%"},
    "a card and the CPU": {"device": ["cpu:0", "card:1"], "split": [1, 2], "kv_place": "host"},
}


@pytest.fixture(autouse=True)
def cards():
    opened = []

    def open_card(index, options):
        opened.append(Card(index=index, name=repr(dict(options.settings))))
        return opened[-1]

    with plugin(esker_backends=lambda: [Backend("card", API_VERSION, lambda: 2, open_card)]):
        yield opened
    assert not any(card.allocated or card.pinned for card in opened)


def split(kind="recurrent", **options):
    return serving(kind, **{"backend": "auto", "chunk": 64} | options)


@pytest.mark.parametrize("kind", FILES)
@pytest.mark.parametrize("name", SPLITS)
def test_batches_reuse_and_parking_work_across_a_split(kind, name):
    options = dict(SPLITS[name])
    if "split" in options and kind == "attention":
        options["split"] = [
            1,
            len({w.split(".")[1] for w in FILES[kind]().weights if "blk" in w}) - 1,
        ]
    with split(kind, parallel=2, **options) as runtime:
        assert len(runtime.plan.stages) == 2
        first = finish(runtime, *(job([n, *some_tokens(n, 290)]) for n in range(3)))
        later = finish(runtime, *(job([*each.tokens, *some_tokens(9, 40)]) for each in first))
    assert all(each.cached >= 290 for each in later)
    assert_as_if_cold(kind, *first, *later)


def test_a_conversation_saved_on_a_split_restores_on_one_device():
    with split(park_disk=0, **SPLITS["two cards"]) as runtime:
        before = finish(runtime, job(some_tokens(1, 300)))
        runtime.save_slot(before.slot, "split")
    with serving() as runtime:
        runtime.restore_slot(0, "split")
        after = finish(runtime, job(some_tokens(1, 300)))
    assert (after.cached, after.logprobs) == (299, before.logprobs)


def test_logits_of_a_long_span_come_in_order():
    def logits(runtime):
        blocks = []
        runtime.read_logits(some_tokens(1, 400), 333, None, blocks.append)
        return np.concatenate(blocks)

    with split(**SPLITS["two cards"]) as several, serving() as one:
        np.testing.assert_array_equal(logits(several), logits(one))


@pytest.mark.parametrize("order", [["card:0", "cpu:0"], ["cpu:0", "card:0"]])
def test_the_cpus_short_chunks_do_not_make_a_card_stream_its_experts_more_often(order, monkeypatch):
    def logits(runtime):
        blocks = []
        runtime.read_logits(some_tokens(1, 470), 100, None, blocks.append)
        return np.concatenate(blocks)

    def with_own_chunk(model, layers, machine, wishes):
        chunk = 64 if machine.device.is_host else 256
        return plan_stage(model, layers, machine, replace(wishes, chunk=chunk))

    with serving() as one:
        expected = logits(one)
    monkeypatch.setattr(model_planner, "plan_stage", with_own_chunk)
    rows = {"card:0": [], "cpu:0": []}
    with split(device=order, expert_cache="40%") as runtime:
        np.testing.assert_array_equal(logits(runtime), expected)
        for stage in runtime.pipeline.stages:

            def step(batch, step=stage.step, seen=rows[stage.plan.device]):
                seen.append(batch.rows)
                return step(batch)

            stage.step = step
        reading = finish(runtime, job(some_tokens(2, 470)))
    assert (rows["card:0"][0], rows["cpu:0"][:4]) == (256, [64] * 4)
    assert_as_if_cold("recurrent", reading)


def test_both_stages_work_on_a_prompt_at_once():
    with split(**SPLITS["two cards"]) as runtime:
        meeting = threading.Barrier(2, timeout=60)
        for stage, position in zip(runtime.pipeline.stages, (64, 0), strict=True):

            def step(batch, step=stage.step, position=position):
                if batch.spans[0].start == position:
                    meeting.wait()
                return step(batch)

            stage.step = step
        assert finish(runtime, job(some_tokens(1, 300))).finish_reason == "length"


@pytest.mark.parametrize("failing", [0, 1])
def test_a_stage_that_fails_fails_the_request(failing):
    def fail(*_):
        raise DeviceError("The card fell off.")

    with split(**SPLITS["two cards"]) as runtime:
        runtime.submit(reading := job(some_tokens(1, 300)))
        with pytest.MonkeyPatch.context() as patch, one_line_error("fell off", kind=DeviceError):
            patch.setattr(runtime.used[failing].device, "record", fail)
            runtime.advance()
    assert reading.finish_reason == "error"


def test_each_stage_holds_only_its_own(cards):
    with split(**SPLITS["one card twice"]) as runtime:
        stages = runtime.plan.stages
        assert {stage.handoff for stage in stages} == {Handoff.SEGMENTS}
        assert sorted(stage.budget for stage in stages) == [20 * MIB, 30 * MIB]
        for stage, opened in zip(stages, runtime.used, strict=True):
            assert opened.device.allocated == sum(stage.bytes.values())
            layers = {int(w.name.split(".")[1]) for w in stage.weights if w.name.startswith("blk")}
            assert layers == set(stage.layers)
        again = runtime.same_devices
    with split(**again, expert_cache="40%") as runtime:
        assert [s.layers for s in runtime.plan.stages] == [s.layers for s in stages]


def test_an_option_may_name_its_backend():
    options = ["cpu.isa=baseline", "card.own=1", "shared=2"]
    with split(device=["card:0", "cpu:0"], split=[2, 1], option=options) as runtime:
        card, cpu = (each.device.info for each in runtime.used)
    assert (card.name, "baseline" in cpu.driver) == (repr({"own": "1", "shared": "2"}), True)


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"device": ["card:0", "card:0"]}, "named twice"),
        ({"device": ["card:0=600MiB", "card:0=600MiB"]}, "only 1.00GiB free"),
        ({"device": ["card:0", "card:1"], "split": [1, 1]}, "3 layers"),
        ({"device": ["card:0", "card:1"], "split": [3]}, "for each --device"),
        ({"split": [3]}, "Name the devices"),
        ({"device": ["cpu:0"] * 4}, "4 devices cannot share 3 layers"),
        ({"device": ["card:0=100KiB", "card:1=100KiB"]}, "too little, by about"),
        ({"device": ["card:0"], "option": ["crad.a=1"]}, "crad"),
    ],
)
def test_mistakes(options, words):
    with one_line_error(words), split(**options):
        pass


@pytest.mark.parametrize(
    ("second", "handoff", "at_once"),
    [
        ("card:0", Handoff.DOORBELLS, 1),
        ("card:0", Handoff.SEGMENTS, 2),
        ("card:1", Handoff.DOORBELLS, 2),
    ],
)
def test_nothing_runs_on_a_card_beside_a_graph_that_waits(second, handoff, at_once):
    working, seen = threading.Semaphore(2), []

    def step(batch):
        with working:
            time.sleep(0.1)
            seen.append(2 - working._value)
        return Result()

    def stage(device):
        plan = SimpleNamespace(device=device, handoff=handoff)
        return SimpleNamespace(
            plan=plan, step=step, uses_cpu=lambda _: False, counts=ExpertCounts, times=Times
        )

    with closing(Relay([stage("card:0"), stage(second)])) as relay:
        for _ in range(4):
            relay.start(Batch((Span.of(0, [1], 0, 1),)))
    assert (max(seen), len(seen), relay.overlaps_windows) == (at_once, 8, at_once > 1)


def test_a_window_at_the_end_of_a_long_piece_waits_its_turn_for_the_cpu():
    """Its hand-offs would time out behind the CPU's own stage."""
    cpu_at_work, clashes = threading.Event(), []

    def on_card(batch):
        time.sleep(0.05)
        clashes.append(batch.rows <= 32 and cpu_at_work.is_set())
        return Result()

    def on_cpu(batch):
        cpu_at_work.set()
        time.sleep(0.2)
        cpu_at_work.clear()
        return Result()

    def stage(device, step, uses_cpu):
        plan = SimpleNamespace(device=device, handoff=Handoff.SEGMENTS, chunk=64)
        return SimpleNamespace(
            plan=plan, step=step, uses_cpu=uses_cpu, counts=ExpertCounts, times=Times
        )

    stages = stage("card:0", on_card, lambda rows: rows <= 32), stage("cpu:0", on_cpu, bool)
    with closing(Relay(stages)) as relay:
        relay.run_in_pieces(Batch((Span.of(0, [1] * 196, 0, 196),)), 128)
    assert clashes == [False] * 4


def test_two_drivers_of_one_card_may_not_use_doorbells(monkeypatch):
    def open_card(choice, *_):
        return Card(backend=choice.backend, identity="0000:01:00.0"), set()

    monkeypatch.setattr("esker.api.hardware.open_checked", open_card)
    devices = ["card:0=20MiB", "opencl:0=20MiB"]
    with one_line_error("Two drivers"), split(device=devices, handoff="doorbells"):
        pass
    with split(device=devices) as runtime:
        assert {each.candidate.wishes.handoff for each in runtime.used} == {"segments"}


@pytest.mark.parametrize(
    ("devices", "ram", "budgets"),
    [
        (["cpu:0", "cpu:0"], "2GiB", [1024, 1024]),
        (["cpu:0=1536MiB", "cpu:0=512MiB"], "1536MiB", [1152, 384]),
        (["cpu:0=1GiB", "cpu:0=512MiB"], "2GiB", [1024, 512]),
    ],
)
def test_stages_on_the_cpu_keep_to_ram_together(devices, ram, budgets):
    with split(device=devices, ram=ram, split=[1, 2]) as runtime:
        assert [stage.budget for stage in runtime.plan.stages] == [n * MIB for n in budgets]
