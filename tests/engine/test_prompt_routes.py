"""What the policy and the counts learn from a chunk whose experts are streamed."""

from contextlib import closing
from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest

from esker.device import DeviceOptions
from esker.engine.belongings import Host
from esker.engine.messages import Batch, Span
from esker.engine.prompt_routes import PromptRoutes
from esker.engine.stage import Stage
from esker.placement.plan import Machine, Wishes
from esker.placement.planner import plan_stage
from esker_conformance import tiny
from esker_cpu.device import CpuDevice
from tests.api.rig import Card


class NotingPolicy:
    def __init__(self, experts):
        self.scores, self.seen = np.zeros(experts, np.float32), []

    def observe(self, routes):
        self.seen.append(routes)


@pytest.mark.parametrize("rows", [64, 41])
def test_the_policy_sees_every_routing_of_each_chunk(rows):
    model, tokens = replace(tiny.transformer(), gives_routes=True), tiny.some_tokens(0, 128)
    wishes = Wishes(context=128, chunk=64, expert_cache=0.6, handoff="segments")
    with Card() as card, CpuDevice(0, DeviceOptions(1)) as cpu:
        plan = plan_stage(model, range(tiny.LAYERS), Machine.around(card), wishes)
        firsts = np.array([bank.first for bank in plan.window.banks])[:, None]
        with closing(Stage(plan, card, Host(cpu, 1, NotingPolicy))) as stage:
            steps = [stage.step(Batch((Span.of(0, tokens, at, at + rows),))) for at in (0, rows)]
            cache, counts = stage._experts.cache, stage.counts()
            chosen = np.array([np.stack(step.routes, 1) + firsts for step in steps])
            assert np.array_equal(cache.policy.seen, chosen.reshape(2, rows, -1))
            assert counts.hit == cache.resident[chosen].sum() > 0
            assert counts.copied == chosen.size - counts.hit > 0


def test_a_layer_is_not_read_before_it_has_arrived():
    landing = np.zeros((1, 2, 1), np.int32)
    late = SimpleNamespace(done=lambda: False)
    device = SimpleNamespace(download=lambda *_: None, record=lambda: late)
    routes = PromptRoutes(device, SimpleNamespace(resident=np.arange(3) == 2), landing)
    routes.fetch(SimpleNamespace(layer=0, first=0), 0)
    routes.gather_arrived()
    landing[0] = [[2], [1]]
    assert routes.experts().tolist() == [[2], [1]] and routes.hits == 1
