"""Replies that follow each other through two stand-in cards must give the CPU's very bits."""

import threading

import pytest

from esker.engine.staggering import Staggering
from esker.errors import DeviceError
from esker_conformance.tiny import some_tokens
from tests.api.rig import MIB
from tests.engine.test_several_devices import SPLITS, cards, split  # noqa: F401 (a fixture)
from tests.engine.traffic import FILES, assert_as_if_cold, finish, job
from tests.formats.samples import one_line_error


@pytest.fixture
def always(monkeypatch):
    monkeypatch.setattr(Staggering, "pays", lambda *_: True)


def under_way(runtime, *jobs):
    for each in jobs:
        runtime.submit(each)
    for _ in range(200):
        runtime.advance()
        if runtime.scheduler._under_way:
            return jobs
    pytest.fail("no group was left under way")


def replies(count, length=24):
    return [job([n, *some_tokens(n, 50)], length + 3 * n) for n in range(count)]


def test_both_stages_work_on_replies_at_once(always):
    with split(parallel=4, **SPLITS["two cards"]) as runtime:
        jobs = under_way(runtime, *replies(4))
        runtime.scheduler.catch_up()
        meeting, sizes = threading.Barrier(2, timeout=60), []
        for stage, meets_at in zip(runtime.pipeline.stages, (1, 0), strict=True):

            def step(batch, step=stage.step, calls=iter(range(999)), meets_at=meets_at):  # noqa: B008
                if next(calls) == meets_at:
                    sizes.append(batch.rows)
                    meeting.wait()
                return step(batch)

            stage.step = step
        finish(runtime)
    assert sizes == [2, 2]
    assert_as_if_cold("recurrent", *jobs)


@pytest.mark.parametrize("kind", FILES)
def test_requests_come_and_go_and_outgrow_the_context(always, kind):
    with split(kind, parallel=3, context=256, **SPLITS["two cards"]) as runtime:
        first = under_way(runtime, *replies(3, 60))
        first[1].cancelled = True
        later = finish(runtime, *(job([9 + n, *some_tokens(n, 70)], 40) for n in range(3)))
    assert [each.finish_reason for each in first] == ["length", "cancelled", "length"]
    assert_as_if_cold(kind, *first, *later)


def test_a_save_and_a_resize_wait_for_the_groups(always):
    with split(parallel=2, park_ram=0, park_disk=0, **SPLITS["two cards"]) as runtime:
        jobs = under_way(runtime, *replies(2))
        [ahead] = runtime.scheduler._under_way[0][0]
        saved = runtime.save_slot(ahead.slot.index, "busy")
        assert saved.tokens == ahead.job.processed
        under_way(runtime)
        runtime.set_vram(40 * MIB)
        finish(runtime)
        runtime.restore_slot(0, "busy")
        runtime.erase_slot(1)
        resumed = finish(runtime, job([*ahead.job.tokens[: saved.tokens], 5, 6]))
    assert resumed.cached == saved.tokens
    assert_as_if_cold("recurrent", *jobs, resumed)


@pytest.mark.parametrize("failing", [0, 1])
def test_a_stage_that_fails_fails_every_group(always, failing):
    def fail(*_):
        raise DeviceError("The card fell off.")

    with split(parallel=4, **SPLITS["two cards"]) as runtime:
        jobs = under_way(runtime, *replies(4))
        with pytest.MonkeyPatch.context() as patch, one_line_error("fell off", kind=DeviceError):
            patch.setattr(runtime.used[failing].device, "record", fail)
            finish(runtime)
        assert runtime.scheduler.idle
    assert {each.finish_reason for each in jobs} == {"error"}


def test_changing_between_the_two_ways_changes_no_token():
    with split(parallel=2, **SPLITS["two cards"]) as runtime:
        jobs = under_way(runtime, *replies(2, 80))
        finish(runtime)
    assert_as_if_cold("recurrent", *jobs)


def test_stages_that_take_turns_at_the_cpu_are_not_staggered():
    with split(device=["cpu:0", "card:1"], split=[1, 2], expert_cache="40%") as runtime:
        assert runtime.pipeline.windows_at_once == 1


@pytest.mark.parametrize(("group_seconds", "pays"), [(0.4, True), (0.5, False), (0.9, False)])
def test_the_faster_way_is_kept_and_both_are_tried_again(group_seconds, pays):
    staggering, ways = Staggering(), []
    for number in range(2048):
        ways.append(staggering.pays(4))
        building = 9 * (number == 16)
        staggering.note(4, *((2, group_seconds + building) if ways[-1] else (4, 1.0)))
    assert set(ways[32:1024]) == {pays}
    assert set(ways[1024:1056]) == {False, True}
