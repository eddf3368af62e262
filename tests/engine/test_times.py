"""Where a step's time goes. Each test slows one thing, and finds the delay under its name."""

import time
from contextlib import closing
from dataclasses import replace

import psutil
import pytest

from esker.api.figures import describe
from esker.device import Queue
from esker.device.bandwidth import Bandwidths
from esker.engine.job import Job
from esker.engine.messages import Batch, Span
from esker.engine.sampling import Sampling
from esker.experts import ExpertCounts
from esker.experts.costs import NEVER_PULL, MissCosts
from esker.host.times import Times
from esker.nn import NgramEmbedding
from esker.nn.model import trace_layers
from esker.placement.limits import bytes_per_token
from esker_conformance import tiny
from tests.api.rig import Card, card_backend, start
from tests.engine.slow_cpu import Cpu, staged

DELAY = 0.02
TOKENS = tiny.some_tokens(0, 128)


def slowed(function):
    return lambda *arguments: (time.sleep(DELAY), function(*arguments))[1]


def times_of_a_step(stage, rows=1, start=0):
    before, started = stage.times(), time.perf_counter()
    stage.step(Batch((Span.of(0, TOKENS, start, start + rows),)))
    seconds, times = time.perf_counter() - started, stage.times() - before
    assert min(vars(times).values()) >= 0 and 0 < times.total <= seconds
    return times


def test_experts_on_the_cpu_count_as_the_cpus():
    with staged(Card(), Cpu(DELAY), costs=NEVER_PULL, expert_cache=0) as stage:
        times = times_of_a_step(stage)
    assert times.cpu >= tiny.LAYERS * DELAY
    assert times.copies == 0 < times.waiting


def test_pulls_count_as_copies_for_as_long_as_they_were_measured_to_take():
    costs = MissCosts(pull=1e-6, cpu=1.0)
    with staged(Card(), Cpu(), costs=costs, expert_cache=0.5) as stage:
        times = times_of_a_step(stage)
        assert times.copies == pytest.approx(stage.counts().copied * costs.pull)
    assert times.cpu == 0 < times.copies


def test_a_wrong_estimate_of_a_pull_cannot_outgrow_the_step():
    with staged(Card(), Cpu(), costs=MissCosts(pull=100, cpu=1e6), expert_cache=0.2) as stage:
        assert 0 < times_of_a_step(stage).copies < 100


def test_a_prompt_that_waits_for_its_experts_counts_that_as_copies():
    class Late:
        def __init__(self):
            self.polls = 0

        def done(self):
            self.polls += 1
            return self.polls > 2 and not time.sleep(DELAY)

    with staged(card := Card(), Cpu(), expert_cache=0.2) as stage:
        record = card.record
        card.record = lambda queue=Queue.MAIN: Late() if queue is Queue.COPY else record()
        assert times_of_a_step(stage, rows=64).copies >= tiny.LAYERS * DELAY


@pytest.mark.parametrize("rows", [1, 64])
@pytest.mark.parametrize("is_host", [False, True])
def test_a_devices_work_counts_as_the_cards_or_the_cpus(rows, is_host):
    with staged(device := Card(is_host=is_host), Cpu()) as stage:
        device.record = slowed(device.record)
        times = times_of_a_step(stage, rows)
    own, other = (times.cpu, times.card) if is_host else (times.card, times.cpu)
    assert own >= DELAY and other == 0


def test_a_stalled_lookup_counts_as_waiting(monkeypatch):
    monkeypatch.setattr(NgramEmbedding, "read", slowed(NgramEmbedding.read))
    with staged(Card(), Cpu(), tiny.flash()) as stage:
        assert times_of_a_step(stage).waiting >= 0.9 * DELAY


def test_a_policy_that_outlasts_the_card_counts_as_python():
    with staged(Card(), Cpu(), expert_cache=0.2) as stage:
        times_of_a_step(stage)
        policy = stage._experts.cache.policy
        policy.observe = slowed(policy.observe)
        assert times_of_a_step(stage, start=1).python >= DELAY


def test_sparse_attention_reads_no_more_keys_once_its_budget_is_full():
    program, _ = trace_layers(tiny.flash(), range(3))
    keys_and_values, block_key = 2 * 2 * 64 * 2, 32 * 2
    kv = {position: bytes_per_token(program, position)["kv"] for position in (16, 256, 512)}
    assert kv[16] == 16 * keys_and_values + 4 * block_key
    assert kv[512] - kv[256] == 64 * block_key


def test_a_log_line_has_the_hit_rate_of_all_routings_and_the_limit_of_decoding():
    job = Job([1] * 100, 11, Sampling())
    job.tokens += [2] * 11
    job.cached, job.processed = 60, 110
    job.charge(0.5, ExpertCounts(copied=300), Times(copies=0.5), reading=True)
    job.charge(1.5, ExpertCounts(hit=100), Times(card=1.0, cpu=0.4, python=0.1), reading=False)
    with card_backend(), closing(start(backend="card", expert_cache="25%")) as runtime:
        token = sum(bytes_per_token(runtime.plan.stages[0].window, 105).values())
        speeds = Bandwidths(ram=1.0, vram=token * 20.0, link=1.0)
        runtime.used = [replace(runtime.used[0], bandwidths=speeds)]
        assert describe(runtime, job) == (
            "100 prompt tokens (60 cached) at 80.0/s, 11 generated at 6.7/s (33% of the limit),"
            " 25% expert hits; 2.00 s: card 50%, CPU 20%, copies 25%, waiting 0%, Python 5%"
        )
        assert describe(runtime, Job([1, 2], 1, Sampling())) == "2 prompt tokens, 0 generated"


@pytest.mark.parametrize("options", [{}, {"backend": "card", "expert_cache": "25%"}], ids=str)
def test_an_idle_engine_uses_under_a_hundredth_of_a_core(options):
    others = {thread.id for thread in psutil.Process().threads()}
    with card_backend(), closing(start(threads=2, **options)) as runtime:
        runtime.submit(job := Job(TOKENS[:40], 8, Sampling()))
        while not job.finish_reason:
            runtime.advance()
        threads = {thread.id for thread in psutil.Process().threads()} - others
        assert threads
        time.sleep(0.2)
        # Other tests' threads may live on in this process, so only the engine's are counted.
        clocks = [~thread << 3 | 6 for thread in threads]  # Linux's clock of a thread's CPU time
        before = sum(map(time.clock_gettime, clocks))
        time.sleep(0.5)
        assert sum(map(time.clock_gettime, clocks)) - before < 0.01 * 0.5
