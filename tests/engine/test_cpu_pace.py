"""The split of misses follows how long the CPU's jobs take."""

import pytest

from esker.engine.messages import Batch, Span
from esker.experts.costs import MissCosts
from esker_conformance import tiny
from tests.api.rig import Card
from tests.engine.slow_cpu import Cpu, staged

COSTS = MissCosts(pull=4e-3, cpu=2e-3)
SLOW = 15e-3
TOKENS = tiny.some_tokens(0, 640)


@pytest.fixture(autouse=True)
def _measured(monkeypatch):
    monkeypatch.setattr("esker.engine.residency.stored_costs", lambda *_: COSTS)


def copied_share(stage, positions):
    """Of the misses of the last 20 steps."""
    counts = []
    for at in positions:
        stage.step(Batch((Span.of(0, TOKENS, at, at + 1),)))
        counts.append(stage.counts())
    last = counts[-1] - counts[-21]
    return last.copied / (last.copied + last.cpu)


def test_a_slowed_cpu_is_given_less_and_gets_it_back():
    with staged(Card(), cpu := Cpu(SLOW), costs=None, expert_cache=0.2) as stage:
        assert copied_share(stage, range(21)) < 0.6
        assert copied_share(stage, range(21, 240)) > 0.8
        cpu.delay = 0
        assert copied_share(stage, range(240, 640)) < 0.3


def test_one_stall_leaves_the_split_alone():
    with staged(Card(), cpu := Cpu(0.3), costs=None, expert_cache=0.2) as stage:
        stage.step(Batch((Span.of(0, TOKENS, 0, 1),)))
        assert stage.counts().cpu
        cpu.delay = 0
        assert copied_share(stage, range(1, 22)) < 0.6


def test_given_costs_are_not_corrected():
    def share(delay):
        with staged(Card(), Cpu(delay), costs=COSTS, expert_cache=0.2) as stage:
            return copied_share(stage, range(60))

    assert share(SLOW) == share(0)
