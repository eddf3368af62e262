"""The simulation against the engine itself, and the oracle against brute force."""

from contextlib import closing
from dataclasses import replace
from functools import cache
from itertools import combinations, pairwise

import numpy as np
import pytest

from esker.device import DeviceOptions
from esker.engine.belongings import Host
from esker.engine.messages import Batch, Span
from esker.engine.stage import Stage
from esker.experts.costs import NEVER_PULL, MissCosts
from esker.experts.oracle import oracle_hits
from esker.experts.simulation import replay, slots_for
from esker.experts.trace import RoutingTrace
from esker.hooks.registry import cache_policies, find_cache_policy
from esker.placement.plan import Machine, Wishes
from esker.placement.planner import plan_stage
from esker_conformance import tiny
from esker_cpu.device import CpuDevice
from tests.api.rig import Card

TOKENS = tiny.some_tokens(0, 120)
ROUTED = replace(tiny.transformer(), gives_routes=True)


@pytest.mark.parametrize("spec", cache_policies(), ids=lambda spec: spec.name)
@pytest.mark.parametrize(
    ("share", "costs", "copies"),
    [
        (0.15, MissCosts(1e-5, 1e-3), 8),
        (0.3, MissCosts(1e-4, 1e-4), 5),
        (0.7, MissCosts(1e-4, 2e-4), 5),
        (0.4, NEVER_PULL, 1),
    ],
    ids=["less than a token", "small", "large", "only background copies"],
)
def test_a_replay_counts_what_the_engine_and_its_dispatcher_count(spec, share, costs, copies):
    wishes = Wishes(context=128, chunk=32, expert_cache=share, handoff="segments")
    with Card() as card, CpuDevice(0, DeviceOptions(1)) as cpu:
        plan = plan_stage(ROUTED, range(tiny.LAYERS), Machine.around(card), wishes)
        with closing(Stage(plan, card, Host(cpu, 1, spec.create, costs=costs))) as stage:
            steps = (Batch((Span.of(0, TOKENS, at, at + 1),)) for at in range(60))
            routes = np.concatenate([np.stack(stage.step(step).routes, 1) for step in steps])
            real = stage.counts()
    counts, sizes = np.array([(bank.count, bank.record_bytes) for bank in plan.window.banks]).T
    trace = RoutingTrace(routes, counts, sizes)
    replayed = replay(trace, spec.create, slots_for(trace, share), costs, copies)
    assert (replayed.hit, replayed.copied, replayed.cpu) == (real.hit, real.copied, real.cpu)
    assert real.hit and (replayed.background_copies if costs is NEVER_PULL else real.copied)


def test_a_cache_smaller_than_a_token_keeps_most_experts_that_every_token_uses():
    layers, tokens = 24, 200
    strays = np.random.default_rng(0).integers(1, 32, (tokens, layers))
    routes = np.stack([np.zeros_like(strays), strays], axis=2)
    trace = RoutingTrace(routes, np.full(layers, 32), np.full(layers, 256))
    policy = find_cache_policy("frequency").create
    replayed = replay(trace, policy, np.full(layers + 8, 256), MissCosts(1e-5, 1e-3), 4)
    assert replayed.cpu == 0 and replayed.hit > 0.7 * layers * tokens


def test_every_placement_and_grouping_gives_the_same_routes():
    def routes(device, edges, **wishes):
        with tiny.running(ROUTED, device, cpu, **wishes) as pipeline:
            spans = (Span.of(0, TOKENS, *ends) for ends in pairwise(edges))
            return np.concatenate([np.stack(pipeline.step(Batch((s,))).routes, 1) for s in spans])

    with Card() as card, CpuDevice(0, DeviceOptions(1)) as cpu:
        prompt, windows = routes(cpu, [0, 120]), routes(cpu, [0, 1, 30, 60, 90, 120])
        assert prompt.shape == (120, tiny.LAYERS, tiny.TOP_K)
        assert (prompt == windows).mean() > 0.95  # the kernels differ, and near ties with them
        assert (routes(card, [0, 120], expert_cache=0.3) == prompt).all()
        assert (routes(cpu, [0, 120], cuts=[1]) == prompt).all()


def most_hits_by_brute_force(uses, slots):
    @cache
    def best(at, held):
        if at == len(uses):
            return 0
        if uses[at] in held:
            return 1 + best(at + 1, held)
        return max(
            best(at + 1, other) for other in [held, *(held - {v} | {uses[at]} for v in held)]
        )

    known = sorted(set(uses))
    return max(best(0, frozenset(each)) for each in combinations(known, min(slots, len(known))))


@pytest.mark.parametrize("seed", range(25))
def test_the_oracle_is_as_good_as_brute_force(seed):
    rng = np.random.default_rng(seed)
    routes = rng.random((rng.integers(1, 12), 3, 4)).argsort()[..., :2]
    trace = RoutingTrace(routes, np.array([4, 4, 4]), np.array([256, 512, 256]))
    small, large = rng.integers(0, 7), rng.integers(0, 6)
    expected = most_hits_by_brute_force((routes[:, ::2] + [[0], [4]]).ravel().tolist(), small)
    expected += most_hits_by_brute_force(routes[:, 1].ravel().tolist(), large)
    assert oracle_hits(trace, np.repeat([256, 512], [small, large])) == expected
