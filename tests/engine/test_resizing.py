"""The stand-in card has the CPU's kernels, so no resize may change a bit."""

import gc
import random
from dataclasses import replace
from functools import partialmethod

import psutil
import pytest

from esker.api import pressure
from esker.device import API_VERSION, Backend, DeviceStatus
from esker.errors import DeviceError, MemoryBudgetError
from esker.placement.budget import VRAM_RESERVE
from esker.placement.plan import Handoff
from esker_conformance.tiny import some_tokens
from tests.api.rig import GIB, MIB, Card, plugin
from tests.engine.traffic import FILES, assert_as_if_cold, finish, job, serving
from tests.formats.samples import one_line_error


class SharedCard(Card):
    """Other programs have all but `ours` of it."""

    ours = GIB
    uploads = 0

    def status(self):
        return DeviceStatus(free_memory=max(0, self.ours - self.allocated))

    def allocate(self, nbytes):
        if self.allocated + nbytes > self.ours:
            raise MemoryBudgetError("The card is full. Lower --vram.")
        return super().allocate(nbytes)

    def store_weight(self, address, weight):
        self.uploads += 1
        super().store_weight(address, weight)


@pytest.fixture(autouse=True)
def cards():
    opened = []

    def open_card(index, options):
        opened.append(SharedCard(index=index))
        return opened[-1]

    with plugin(esker_backends=lambda: [Backend("card", API_VERSION, lambda: 2, open_card)]):
        yield opened
    assert not any(card.allocated or card.pinned for card in opened)


def least_budget(runtime):
    with pytest.raises(MemoryBudgetError, match="needs at least") as refusal:
        runtime.set_vram(1)
    return int(str(refusal.value).split("at least ")[1].split("MiB")[0]) * MIB


@pytest.mark.parametrize(
    ("kind", "options", "rounds"),
    [
        ("recurrent", {"backend": "card"}, 8),
        ("attention", {"backend": "card", "ram": "700KiB", "expert_cache": "30%"}, 8),
        pytest.param("attention", {"backend": "card"}, 50, marks=pytest.mark.slow),
        pytest.param(
            "recurrent",
            {"backend": "auto", "device": ["card:0", "card:1"]},
            50,
            marks=pytest.mark.slow,
        ),
    ],
)
def test_resizes_during_traffic_lose_nothing_and_leak_nothing(cards, kind, options, rounds):
    """Each round has two."""
    rng, jobs, taken, seen, us = random.Random(0), [], [], set(), psutil.Process()
    with serving(kind, parallel=3, chunk=None, **options) as runtime:
        least, uploads = least_budget(runtime) + MIB, sum(card.uploads for card in cards)
        for number in range(rounds):
            earlier = rng.choice([each.tokens for each in jobs[-4:] if each.finish_reason] or [[]])
            more = [number, *some_tokens(number, rng.choice([5, 60, 200]))]
            jobs.append(job([*earlier[:300], *more], reply=5))
            runtime.submit(jobs[-1])
            for budget in (least + rng.choice([MIB // 2, MIB, 2 * MIB, 20 * MIB]), least):
                for _ in range(rng.randrange(1, 6)):
                    runtime.advance()
                runtime.set_vram(budget)
                assert all(card.allocated <= budget for card in cards)
                seen |= {(stage.handoff, stage.chunk) for stage in runtime.plan.stages}
            gc.collect()
            held = sum(card.allocated + card.pinned for card in cards)
            taken.append((held, us.num_threads(), us.num_fds()))
        finish(runtime)
        assert sum(card.uploads for card in cards) == uploads
    assert len(seen) > 1 and any(each.cached for each in jobs)
    assert len({held for held, _, _ in taken}) == 1
    assert taken[-1][1] <= taken[0][1] + 4 and taken[-1][2] <= taken[0][2]  # a relay's may linger
    assert all(each.finish_reason == "length" and len(each.reply) == 5 for each in jobs)
    assert_as_if_cold(kind, *jobs)


def test_experts_leave_ram_when_all_fit_and_stay_pinned_while_they_do_not(cards):
    with serving("attention", backend="card", chunk=32) as runtime:
        [card], experts = cards, runtime.plan.stages[0].window.expert_bytes
        resident = sum(runtime.plan.stages[0].bytes.values())
        runtime.set_vram(resident - experts // 4)
        assert runtime.plan.stages[0].handoff is not Handoff.NONE
        largest = max(card.pinned_buffers, key=lambda buffer: buffer.nbytes)
        runtime.set_vram(resident - experts // 2)
        assert largest.nbytes == experts and largest in card.pinned_buffers
        runtime.set_vram(resident)
        assert runtime.plan.stages[0].handoff is Handoff.NONE and card.pinned < experts


@pytest.mark.parametrize("kind", FILES)
def test_a_refusal_changes_nothing(cards, kind):
    with serving(kind, backend="card", vram="30MiB", chunk=None, parallel=2) as runtime:
        runtime.set_vram(least_budget(runtime))
        runtime.submit(running := job(some_tokens(1, 200)))
        runtime.advance()
        plan = runtime.plan
        with one_line_error("can give only 1.00GiB"):
            runtime.set_vram(2 * GIB)
        cards[0].ours, cards[0].status = cards[0].allocated, DeviceStatus
        with one_line_error("The card is full"):
            runtime.set_vram(30 * MIB)
        assert runtime.plan is plan
        finish(runtime)
    assert_as_if_cold(kind, running)


def test_a_shrink_that_another_program_outruns_takes_what_is_left(cards):
    with serving(backend="card", chunk=None) as runtime:
        [card], least = cards, least_budget(runtime)
        runtime.submit(running := job(some_tokens(1, 200)))
        runtime.advance()
        wanted, card.ours = card.allocated - MIB, least + MIB
        with one_line_error("The card is full"):
            runtime.set_vram(wanted)
        assert card.allocated <= card.ours < wanted
        finish(runtime)
    assert_as_if_cold("recurrent", running)


def test_conversations_that_ram_cannot_hold_are_not_moved(monkeypatch):
    with serving(backend="card") as runtime:
        finish(runtime, job(some_tokens(1, 200)))
        monkeypatch.setattr("esker.api.conversations.available_memory", lambda: 1000)
        with one_line_error("RAM to wait in"):
            runtime.set_vram(30 * MIB)


def test_memory_that_is_lost_half_way_fails_the_requests_and_the_engine(cards):
    with serving(backend="card") as runtime:
        runtime.submit(running := job(some_tokens(1, 200)))
        runtime.advance()
        cards[0].ours, cards[0].status = 0, DeviceStatus
        with one_line_error("lost during a resize", kind=DeviceError):
            runtime.set_vram(30 * MIB)
        assert isinstance(running.error, DeviceError)
        with one_line_error("Load the model again"):
            runtime.advance()


def test_parked_and_idle_conversations_outlast_an_engine_that_lost_its_memory(cards):
    with serving(backend="card", parallel=1) as runtime:
        parked, idle = (finish(runtime, job(some_tokens(seed, 200))) for seed in (1, 2))
        cards[0].ours, cards[0].status = 0, DeviceStatus
        with one_line_error("lost during a resize", kind=DeviceError):
            runtime.set_vram(30 * MIB)
        with serving() as restarted:  # a server does not close a runtime that failed
            again = [finish(restarted, job(each.tokens[:200])) for each in (parked, idle)]
    assert [each.cached for each in again] == [199, 199]
    for each in again:
        assert_as_if_cold("recurrent", each)


def test_a_context_that_nobody_named_shrinks_but_not_under_an_open_request():
    with serving("attention", backend="card", context=None, chunk=32, parallel=1) as runtime:
        whole, roomy = runtime.plan.context, sum(runtime.plan.stages[0].bytes.values())
        runtime.submit(long := job(some_tokens(1, 1000), reply=3))
        with one_line_error("An open request has 1000 tokens"):
            for budget in range(roomy, 0, -MIB // 8):
                runtime.set_vram(budget)
        finish(runtime)
        runtime.set_vram(budget)
        runtime.submit(endless := job([1], reply=whole))
        assert endless.max_tokens == runtime.plan.context < 1000
        runtime.resizer.first = runtime.plan  # as after a restart
        runtime.set_vram(2 * roomy)
        assert endless.max_tokens == runtime.plan.context == whole
        endless.cancelled = True
        assert finish(runtime, job(long.tokens, reply=1)).cached >= 1000


def test_auto_gives_way_at_once_and_grows_only_after_a_calm(cards, monkeypatch):
    monkeypatch.setattr(pressure, "_WORTH_GROWING", MIB // 2)
    monkeypatch.setattr(pressure, "VRAM_RESERVE", MIB)
    with serving("attention", backend="card", vram="auto", chunk=32) as runtime:
        [card], now = cards, 0
        runtime._pressure._clock = lambda: now
        assert runtime.plan.stages[0].budget == GIB - VRAM_RESERVE
        roomy = card.ours = card.allocated
        first = finish(runtime, job(some_tokens(1, 100)))
        assert roomy - MIB * 9 // 8 < card.allocated <= roomy - MIB

        card.ours, shrunk = GIB, card.allocated
        while (now := now + 2) < pressure.CALM_SECONDS:
            runtime.rest()
        assert card.allocated == shrunk
        now += 4
        runtime.rest()
        assert card.allocated == roomy
        again = finish(runtime, job(some_tokens(1, 100)))
    assert (again.cached, again.logprobs) == (99, first.logprobs)


def test_a_context_that_has_grown_does_not_shrink_under_an_open_request_either():
    with serving("attention", backend="card", context=None, chunk=32, parallel=1) as runtime:
        small = roomy = sum(runtime.plan.stages[0].bytes.values())
        while runtime.plan.context > 600:
            runtime.set_vram(small := small - MIB // 16)
        runtime.resizer.first = runtime.plan  # as after a restart
        runtime.set_vram(roomy)
        runtime.submit(long := job(some_tokens(1, 1000), reply=3))
        with one_line_error("An open request has 1000 tokens"):
            runtime.set_vram(small - MIB // 4)
        finish(runtime)
    assert len(long.reply) == 3


def test_conversations_that_find_no_memory_after_a_resize_leave_their_slots(cards, monkeypatch):
    monkeypatch.setattr(SharedCard, "__init__", partialmethod(Card.__init__, maps_pinned=True))
    with serving(backend="card", kv_place="host", parallel=2) as runtime:
        unused = cards[0].pinned
        first = finish(runtime, job(some_tokens(1, 200)))
        runtime.submit(running := job(some_tokens(2, 200)))
        runtime.advance()
        cards[0].pin_limit = unused
        with one_line_error("pins no more RAM"):
            runtime.set_vram(runtime.plan.stages[0].budget)
        assert running.finish_reason == "error"
        cards[0].pin_limit = None
        assert finish(runtime, job(some_tokens(1, 200))).logprobs == first.logprobs


@pytest.mark.parametrize("device", [["card:0"], ["card:0", "card:1"]])
def test_a_repeatable_prompt_is_cut_alike_whether_or_not_all_experts_fit(device):
    file = FILES["attention"]()
    file = replace(file, metadata={**file.metadata, f"{file.architecture}.context_length": 4096})
    options = {"backend": "auto", "device": device, "context": 2400, "chunk": 2048}
    cuts = {}
    for cache in ("100%", "50%"):
        with serving(
            file=file, expert_cache=cache, reproducible=True, park_disk=0, **options
        ) as runtime:
            stage, cuts[cache] = runtime.pipeline.stages[0], []
            stage.step = lambda batch, step=stage.step, ends=cuts[cache]: (
                ends.append(batch.spans[0].end) or step(batch)
            )
            finish(runtime, job(some_tokens(1, 2300), reply=1, marks=[300]))
    assert cuts["100%"] == cuts["50%"]


def test_auto_stays_as_it_is_where_the_card_cannot_run_the_smaller_plan(cards, monkeypatch, caplog):
    monkeypatch.setattr(pressure, "VRAM_RESERVE", MIB)
    with serving("attention", backend="card", vram="auto", handoff="doorbells") as runtime:
        cards[0].ours, plan = cards[0].allocated, runtime.plan
        assert finish(runtime, job(some_tokens(1, 100))).finish_reason == "length"
        assert runtime.plan is plan
    assert "--handoff segments" in caplog.text
