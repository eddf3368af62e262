"""The stand-in cards have the CPU's kernels, so a helper must change no bit."""

import pytest

from esker.errors import DeviceError
from esker.formats import read_gguf
from esker.placement.plan import Handoff
from esker_conformance.tiny import some_tokens
from tests.api.rig import MIB, save
from tests.cli.shell import esker
from tests.engine.test_several_devices import cards, split  # noqa: F401 (a fixture)
from tests.engine.traffic import FILES, assert_as_if_cold, finish, job
from tests.formats.samples import one_line_error

ALONE = {"device": ["card:0"], "expert_cache": "20%", "cache_profile": False}


def helper_with(share, kind="recurrent"):
    with split(kind, **ALONE, helper="card:1") as runtime:
        [stage] = runtime.plan.stages
    fixed = sum(stage.helper.bytes.values()) - stage.helper.slots.nbytes
    return f"card:1={fixed + int(share * stage.window.expert_bytes)}B"


def decoded(runtime, *jobs):
    finish(runtime, *jobs)
    return jobs[0].experts - jobs[0].prompt_experts


@pytest.mark.parametrize("kind", FILES)
def test_a_helper_takes_misses_and_changes_no_bit(kind):
    counts = []
    for helper in None, helper_with(0.4, kind):
        jobs = [job([n, *some_tokens(n, 90)], 40) for n in range(3)]
        with split(kind, **ALONE, helper=helper, parallel=3) as runtime:
            finish(runtime, *jobs)
            counts.append(decoded(runtime, alone := job([9, *some_tokens(9, 90)], 40)))
        assert_as_if_cold(kind, *jobs, alone)
    assert counts[0].routings == counts[1].routings
    assert counts[1].hit_rate > counts[0].hit_rate + 0.2


def test_with_room_for_every_expert_nothing_misses():
    with split(**ALONE, helper="card:1") as runtime:
        assert decoded(runtime, job(some_tokens(1, 90), 20)).hit_rate == 1
        assert runtime.plan.stages[0].handoff is Handoff.SEGMENTS


def test_it_learns_which_experts_are_used():
    with split(**ALONE | {"expert_cache": 0}, helper=helper_with(0.3)) as runtime:
        rates = [decoded(runtime, job([n], 30, script=[7] * 30)).hit_rate for n in range(3)]
    assert rates[-1] > 0.6


def test_it_takes_what_was_planned_and_outlasts_a_resize(cards):  # noqa: F811
    with split(**ALONE, helper=helper_with(0.4)) as runtime:
        runtime.submit(going := job(some_tokens(1, 90), 30))
        while len(going.reply) < 5:
            runtime.advance()
        runtime.set_vram(40 * MIB)
        finish(runtime)
        planned = runtime.plan.stages[0].helper
        assert cards[-1].allocated == sum(planned.bytes.values()) <= planned.budget
    assert_as_if_cold("recurrent", going)


def test_it_works_beside_a_ram_tier(tmp_path):
    file = read_gguf(save(FILES["recurrent"](), tmp_path / "model.gguf"))
    with split(**ALONE) as runtime:
        [stage] = runtime.plan.stages
    ram = sum(weight.nbytes for weight in stage.pinned_weights) + stage.window.expert_bytes // 2
    with split(file=file, **ALONE, helper=helper_with(0.3), ram=f"{ram}B") as runtime:
        assert runtime.plan.stages[0].tier
        jobs = finish(runtime, *(job([n, *some_tokens(n, 90)], 40) for n in range(2)))
    assert_as_if_cold("recurrent", *jobs)


def test_a_helper_that_fails_fails_the_request(cards):  # noqa: F811
    def fail(*_):
        raise DeviceError("The helper fell off.")

    with split(**ALONE, helper="card:1") as runtime:
        runtime.submit(going := job([1, 2, 3]))
        with pytest.MonkeyPatch.context() as patch, one_line_error("fell off", kind=DeviceError):
            patch.setattr(cards[-1], "record", fail)
            runtime.advance()
    assert going.finish_reason == "error"


def test_the_plan_shows_it(tmp_path):
    path = save(FILES["recurrent"](), tmp_path / "model.gguf")
    flags = "--device", "card:0", "--expert-cache", "20%", "--helper", "card:1"
    assert "of card:1 for more experts" in esker("plan", path, *flags).stdout


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"device": []}, "Name both"),
        ({"device": ["cpu:0"]}, "Name both"),
        ({"device": ["card:0", "card:1"]}, "Name both"),
        ({"helper": "cpu:0"}, "Name both"),
        ({"helper": "card:0"}, "named twice"),
        ({"helper": "card:7"}, "no card:7"),
        ({"helper": ""}, "is no device"),
        ({"helper": "card:1=1KiB"}, "no room for an expert"),
        ({"reproducible": True}, "Drop --helper or"),
        ({"handoff": "doorbells"}, "--handoff segments"),
    ],
)
def test_mistakes(options, words):
    with one_line_error(words), split(**ALONE | {"helper": "card:1"} | options):
        pass
