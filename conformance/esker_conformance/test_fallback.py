"""Tiny models of which the CPU runs a part, or whose pages or prompts are short of room."""

import pickle
from contextlib import closing, contextmanager
from dataclasses import replace

import numpy as np
import pytest

from esker.engine.belongings import Host
from esker.engine.pipeline import Pipeline
from esker.engine.stage import Stage
from esker.errors import UnavailableError
from esker.hooks.registry import find_cache_policy
from esker.nn.model import trace_layers
from esker.placement.cutting import computing
from esker.placement.plan import Handoff, Machine, Wishes
from esker.placement.planner import plan_stage
from esker.tensor import PAGES

from .tiny import (
    EVEN_COSTS,
    MODELS,
    TOP_K,
    assert_agree,
    logits_of,
    read_in_chunks,
    reference_logits,
    some_tokens,
    span,
)


def traced(name):
    model = MODELS[name]()
    return trace_layers(model, range(len(model.blocks)))[0]


def kinds(program):
    return {type(op).__name__ for op in program.ops}


FIRST_MODEL_WITH = {kind: name for name in reversed(MODELS) for kind in sorted(kinds(traced(name)))}


def plan_for(name, device, cpu, **wishes):
    model, wanted = MODELS[name](), Wishes(**{"context": 640, "chunk": 128, "parallel": 4} | wishes)
    if "expert_cache" in wishes and device.info.is_host:
        pytest.skip("unsupported: the CPU has no expert cache")
    try:
        plan = plan_stage(model, range(len(model.blocks)), Machine.around(device, cpu), wanted)
    except UnavailableError as error:
        pytest.skip(f"unsupported: {error}")
    if "expert_cache" in wishes and not plan.window.banks:
        pytest.skip("unsupported: it runs none of these experts")
    return plan


@contextmanager
def running(plan, device, cpu):
    host = Host(cpu, 2, find_cache_policy("frequency").create, costs=EVEN_COSTS)
    with closing(Pipeline([Stage(plan, device, host)])) as pipeline:
        yield pipeline


def read(pipeline, sequence, tokens, edges):
    """Also cuts wherever the device takes no more at once."""
    cuts = range(pipeline.chunk, edges[-1], pipeline.chunk) if pipeline.chunk <= 32 else ()
    return read_in_chunks(pipeline, sequence, tokens, sorted({*edges, *cuts}))


def assert_right(name, plan, device, cpu):
    """As a prompt with several groups of outputs, and as windows."""
    with running(plan, device, cpu) as pipeline:
        logits = read(pipeline, 0, some_tokens(0), [0, 70, 90, 93, 94, 95, 96])
        counts = pipeline.counts()
    for part in (slice(0, 32), slice(32, 70), slice(70, 93), slice(93, 96)):
        assert_agree(logits[part], reference_logits(name)[part])
    assert sum(vars(counts).values()) == 96 * sum(bank.top_k for bank in traced(name).banks)
    return counts


def slow_unless(kind, *quick):
    return pytest.param(kind, marks=() if kind in quick else pytest.mark.slow)


@pytest.mark.parametrize(
    "kind", [slow_unless(kind, "MatMul", "ExpertRows", "SelectRows") for kind in FIRST_MODEL_WITH]
)
def test_any_op_can_go_to_the_cpu(device, cpu, kind):
    name = FIRST_MODEL_WITH[kind]
    plan = plan_for(name, device, cpu, on_cpu=[kind])
    assert kind in kinds(plan.fallback.program) - kinds(plan.window)
    assert_right(name, plan, device, cpu)


@pytest.mark.parametrize("cache", [{}, {"expert_cache": 0.4}], ids=["resident", "cached"])
def test_a_device_may_run_nothing_but_experts(device, cpu, cache):
    others = kinds(traced("flash")) - {"ExpertRows"}
    plan = plan_for("flash", device, cpu, on_cpu=others, **cache)
    assert kinds(computing(plan.window)) == {"ExpertRows"}
    assert plan.bytes["weights"] == 0
    counts = assert_right("flash", plan, device, cpu)
    assert device.info.is_host or counts.hit


@pytest.mark.parametrize("handoff", ["doorbells", "segments"])
@pytest.mark.parametrize(
    "on_cpu", [["Embed", "Sample"], ["SelectRows"]], ids=["both ends", "the head"]
)
def test_the_cpu_runs_ops_around_a_cache(device, cpu, handoff, on_cpu):
    plan = plan_for("transformer", device, cpu, on_cpu=on_cpu, expert_cache=0.4, handoff=handoff)
    counts = assert_right("transformer", plan, device, cpu)
    assert min(counts.hit, counts.copied, counts.cpu) > 0


def test_the_cpu_takes_the_experts_of_one_type(device, cpu):
    """The middle layer's, so the cache's layers are no longer the model's."""
    plan = plan_for("transformer", device, cpu, on_cpu=["ExpertRows Q4_0"], expert_cache=0.4)
    assert plan.handoff is Handoff.SEGMENTS
    assert (len(plan.window.banks), len(plan.fallback.program.banks)) == (2, 1)
    counts = assert_right("transformer", plan, device, cpu)
    assert counts.hit and counts.cpu >= 96 * TOP_K


@pytest.mark.parametrize(
    "wishes",
    [{"on_cpu": ["StoreKV"]}, {"on_cpu": ["DeltaRule"]}, {"kv_place": "host"}],
    ids=["pages with the CPU", "states with the CPU", "pages in RAM"],
)
def test_state_in_ram_commits_forks_saves_and_loads(device, cpu, wishes):
    if "kv_place" in wishes and device.info.is_host:
        pytest.skip("unsupported: the CPU's pages are always in RAM")
    plan = plan_for("flash", device, cpu, **wishes)
    assert plan.host_tables
    if "kv_place" in wishes and device.info.maps_pinned and "Attention" in kinds(plan.window):
        assert not plan.fallback or PAGES not in plan.fallback.tables
    ours, theirs = some_tokens(0), some_tokens(0)[:70] + some_tokens(2)
    with running(plan, device, cpu) as pipeline:
        expected = [
            read(pipeline, s, text, [0, 70, 75, 80]) for s, text in enumerate([ours, theirs])
        ]
        assert_agree(expected[0], reference_logits("flash")[:80])
        pipeline.release(0)
        pipeline.release(1)

        read(pipeline, 2, ours, [0, 70])
        pipeline.fork(2, 3)
        saved = pickle.dumps(pipeline.save(2))
        logits_of(pipeline, span(2, [*ours[:73], 5, 6, 7], 70, 76, tentative=5))
        pipeline.commit({2: 2})
        pipeline.load(4, pickle.loads(saved))
        rests = span(2, ours, 73, 80), span(3, theirs, 70, 80), span(4, ours, 70, 80)
        actual = logits_of(pipeline, *rests)
    wanted = np.concatenate([expected[0][73:], expected[1][70:], expected[0][70:]])
    np.testing.assert_array_equal(actual, wanted)


def test_a_prompt_goes_on_in_the_smallest_room(device, cpu):
    """In parts of 64 rows, with each layer's experts arriving in several waves."""
    plan = plan_for("flash", device, cpu, expert_cache=0.25, handoff="segments", chunk=64)
    if not plan.prompts:
        pytest.skip("unsupported: it takes only windows")
    largest = max(bank.record_bytes for bank in plan.window.banks)
    small = replace(plan.prompts[0], staging_bytes=2 * largest)
    with running(replace(plan, chunk=128, prompts=(small,)), device, cpu) as pipeline:
        logits = read_in_chunks(pipeline, 0, some_tokens(0), [0, 10, 131, 150])
    for part in (slice(10, 64), slice(64, 128), slice(128, 131), slice(131, 150)):
        assert_agree(logits[part], reference_logits("flash")[part])
