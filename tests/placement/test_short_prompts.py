import numpy as np
import pytest

from esker.engine.reading import worthwhile
from esker.engine.stage import Stage
from esker.experts.costs import NEVER_PULL, MissCosts
from esker.nn.model import trace_layers
from esker.placement.misses import absent_in_use, miss_rate, rows_faster_in_windows, skew
from esker_conformance.tiny import some_tokens
from tests.engine.traffic import cold, finish, job, serving
from tests.placement.published import header_only


def banks_of(build):
    model = header_only(build)
    return trace_layers(model, range(len(model.blocks)))[0].banks


def test_distinct_misses_are_those_of_a_simulation():
    bank, cached, rng = banks_of("qwen4exp:Q2_0")[0], 0.25, np.random.default_rng(0)
    chance = bank.top_k * miss_rate(skew(bank), 1 - cached) / 384
    for rows in (1, 32, 500):
        simulated = (rng.random((200, rows, 384)) < chance).any(axis=1).sum(axis=1).mean()
        assert absent_in_use(bank, cached, rows) == pytest.approx(simulated, rel=0.1)


@pytest.mark.parametrize(
    ("build", "cached", "hits"),
    [
        ("qwen4exp:Q2_0", 0.12, 0.48),
        ("qwen4exp:Q2_0", 0.22, 0.70),
        ("qwen4exp:Q2_0", 0.39, 0.86),
        ("qwen3moe", 0.25, 0.48),
        ("qwen3moe", 0.60, 0.82),
    ],
)
def test_expected_hits_are_near_those_counted_on_full_size_files(build, cached, hits):
    assert 1 - miss_rate(skew(banks_of(build)[0]), 1 - cached) == pytest.approx(hits, abs=0.045)


def test_windows_go_further_with_sparse_routing_and_a_slow_link():
    def rows(build, costs):
        banks = banks_of(build)
        return rows_faster_in_windows(banks, [costs] * len(banks), 0.25)

    fast, slow = MissCosts(30e-6, 45e-6, 5e-6), MissCosts(120e-6, 45e-6, 5e-6)
    assert rows("qwen3moe", fast) < rows("qwen4exp:Q2_0", fast) < rows("qwen4exp:Q2_0", slow)
    assert rows("qwen4exp:Q2_0", slow) <= 512
    assert rows("qwen4exp:Q2_0", NEVER_PULL) == 0


def test_a_short_prompt_shares_windows_with_a_reply_and_a_long_one_does_not(monkeypatch):
    monkeypatch.setattr(Stage, "short_prompt_rows", lambda _: 96)
    with serving(parallel=2) as runtime:
        step, shapes = runtime.pipeline.step, []
        runtime.pipeline.step = lambda b: shapes.append([len(s.tokens) for s in b.spans]) or step(b)
        runtime.submit(job([1], 20))
        runtime.advance()
        reading = finish(runtime, job(some_tokens(2, 200), 1))
    assert shapes[1:7] == [[1], [128], [1, 31], [1, 31], [1, 9], [1, 1]]
    monkeypatch.undo()
    [in_chunks] = cold("recurrent", reading)
    assert reading.logprobs[0].logprob == pytest.approx(in_chunks.logprobs[0].logprob, abs=0.05)


def test_a_second_short_prompt_waits_for_the_windows(monkeypatch):
    monkeypatch.setattr(Stage, "short_prompt_rows", lambda _: 96)
    with serving(parallel=2) as runtime:
        step, rows = runtime.pipeline.step, []
        runtime.pipeline.step = lambda batch: rows.append(batch.rows) or step(batch)
        finish(runtime, job(some_tokens(1, 90), 1), job(some_tokens(2, 90), 1))
    assert (sum(rows), max(rows)) == (180, 32)


def test_a_mark_ends_a_chunk_only_if_it_saves_more_than_streaming_costs():
    assert worthwhile([3000, 5000, 6000], 0, 7000, least=256) == [3000, 5000, 6000]
    assert worthwhile([3000, 5000, 6000], 0, 7000, least=4096) == [5000]
