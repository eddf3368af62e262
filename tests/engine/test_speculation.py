"""Drafts change no reply, whether they are right, wrong or both."""

import random
from collections import Counter
from contextlib import contextmanager

import numpy as np
import pytest

from esker.engine import draft_length
from esker.engine.draft_length import Acceptance, DraftCosts
from esker.engine.job import Job
from esker.engine.sampling import Sampling
from esker.engine.staggering import Staggering
from esker.errors import DeviceError, EskerError
from esker.hooks import DrafterSpec
from esker_conformance.tiny import some_tokens
from esker_drafters.lookup import PromptLookup
from tests.api.rig import plugin
from tests.engine.placements import on_each_placement
from tests.engine.traffic import FILES, finish, job, serving


class Oracle:
    """It knows some texts, and spoils each guessed token by this chance."""

    hidden_rows, is_free = 0, True

    def __init__(self, texts=(), spoils=0.0):
        self.texts, self.spoils, self._rng = list(texts), spoils, random.Random(0)

    def begin(self):
        return self

    def guess(self, text, most):
        known = next((each for each in self.texts if each[: len(text)] == text), [])
        return [t ^ (self._rng.random() < self.spoils) for t in known[len(text) :][:most]]

    def close(self):
        pass


@pytest.fixture
def eager(monkeypatch):
    """Every length in turn, whatever it costs."""
    turns = iter(range(1 << 30))
    monkeypatch.setattr(DraftCosts, "best_length", lambda *given: min(given[-1], next(turns) % 8))


@contextmanager
def drafting(drafter, kind="recurrent", **options):
    with (
        plugin(esker_drafters=lambda: [DrafterSpec("oracle", lambda: drafter)]),
        serving(kind, draft="oracle", **options) as runtime,
    ):
        yield runtime


def check_drafts_change_nothing(kind, make_jobs, **options):
    with drafting(oracle := Oracle(), kind, parallel=3, **options) as runtime:
        plain = [finish(runtime, each) for each in make_jobs()]
        assert not any(each.drafted or each.error for each in plain)
        oracle.texts = [each.tokens for each in plain]
        for oracle.spoils in (0.0, 1.0, 0.3):
            alone, together = make_jobs(), make_jobs()
            finish(runtime, alone[0])
            finish(runtime, *together)
            for each, twin in zip([alone[0], *together], [plain[0], *plain], strict=True):
                assert (each.tokens, each.finish_reason) == (twin.tokens, twin.finish_reason)
                assert each.logprobs == twin.logprobs
                assert each.processed == len(each.tokens) - 1
            drafted = sum(each.drafted for each in together)
            accepted = sum(each.accepted for each in together)
            assert (accepted > 0, accepted < drafted) == (oracle.spoils < 1, oracle.spoils > 0)


def greedy_jobs():
    return [
        job(some_tokens(n, length), reply=30, marks=None) for n, length in enumerate([50, 3, 9])
    ]


@pytest.mark.parametrize("kind", FILES)
@on_each_placement
def test_greedy_replies_keep_every_bit(eager, kind, options):
    check_drafts_change_nothing(kind, greedy_jobs, **options)


class EveryThird:
    """Allows the tokens whose remainder by three follows the last one's."""

    def __init__(self, last=0):
        self.last = last

    def allowed(self):
        allowed = np.arange(256) % 3 == (self.last + 1) % 3
        return np.packbits(allowed, bitorder="little").view(np.uint32)

    def accept(self, token):
        assert token % 3 == (self.last + 1) % 3
        self.last = token

    def fork(self):
        return EveryThird(self.last)


def test_so_do_sampled_penalised_guided_and_stopped_ones(eager):
    def make_jobs():
        warm = {"temperature": 1.0, "top_k": 12, "seed": 5}
        penalised = Sampling(**warm, repeat_penalty=1.6, frequency_penalty=0.7, penalty_window=5)
        return [
            Job(some_tokens(0, 9), 40, penalised, top_logprobs=1),
            Job(some_tokens(1, 9), 40, Sampling(**warm), guide=EveryThird()),
            Job(some_tokens(2, 9), 200, Sampling(**warm), end_tokens=range(0, 256, 14)),
        ]

    check_drafts_change_nothing("recurrent", make_jobs)


def test_sampling_keeps_its_distribution(eager):
    """Every reply is drafted as the likeliest, so a bias towards drafts would show."""
    prompt, draws = some_tokens(0, 4), 600

    def second_tokens(runtime, seeds):
        jobs = [
            Job(list(prompt), 4, Sampling(top_k=3, top_p=1, temperature=2, seed=s)) for s in seeds
        ]
        for at in range(0, len(jobs), 200):
            finish(runtime, *jobs[at : at + 200])
        return Counter(tuple(each.reply[:3]) for each in jobs), sum(each.accepted for each in jobs)

    with drafting(oracle := Oracle(), "attention", parallel=4) as runtime:
        plain, _ = second_tokens(runtime, range(draws))
        oracle.texts = [[*prompt, *start] for start, _ in plain.most_common()]
        drafted, accepted = second_tokens(runtime, range(draws, 2 * draws))
    assert accepted > draws / 5
    cells = plain | drafted
    chi_square = sum((plain[c] - drafted[c]) ** 2 / (plain[c] + drafted[c]) for c in cells)
    assert len(cells) == 27
    assert chi_square < 54.1  # passed once in a thousand, with 26 degrees of freedom


def test_drafts_stop_at_the_end_of_the_context_and_leave_a_prefix_to_reuse(eager):
    with drafting(oracle := Oracle(), context=128, parallel=2) as runtime:
        plain = finish(runtime, job(some_tokens(0, 100), reply=99, marks=None))
        oracle.texts = [plain.tokens]
        assert finish(runtime, job(plain.tokens[:100], reply=99, marks=None)).tokens == plain.tokens
        first = finish(runtime, job(plain.tokens[:100], reply=12))
        second = finish(runtime, job(plain.tokens[:114], reply=6))
    assert first.accepted and second.cached == 111
    assert second.tokens == plain.tokens[:120]


def lengths_chosen(chance, row_cost):
    costs, acceptance, rng, lengths = DraftCosts(), Acceptance(), random.Random(0), []
    for _ in range(400):
        lengths.append(length := costs.best_length(acceptance.chance, 1, draft_length.MOST_DRAFTS))
        costs.note([length], 0.01 * (1 + row_cost * length))
        acceptance.note([1] * 7, [int(rng.random() < chance) for _ in range(length + 1)])
    return np.median(lengths[100:])


def test_the_length_follows_acceptance_and_cost():
    assert lengths_chosen(0.97, 0.2) >= 6
    assert 1 <= lengths_chosen(0.7, 0.3) <= 3
    assert lengths_chosen(0.1, 0.3) == lengths_chosen(0.7, 1.0) == 0


def test_lookup_follows_the_passage_that_is_being_copied():
    index, text = PromptLookup().begin(), [1, 2, 3, 4, 5, 6, 7, 9, 2, 3, 4, 8, 0]
    assert index.guess(text, 4) == []
    assert index.guess(text := [*text, 1, 2, 3], 4) == [4, 5, 6, 7]
    assert index.guess(text := [*text, 4], 2) == [5, 6]  # not the later 2, 3, 4
    assert index.guess(text := [*text, 11], 2) == []
    assert index.guess([*text, 11, 11, 11], 3) == [11, 11, 11]


@pytest.mark.parametrize("fault", [DeviceError("The card fell off."), EskerError("No disk.")])
def test_a_later_stage_that_fails_leaves_no_drafts_in_the_earlier(eager, monkeypatch, fault):
    monkeypatch.setattr(Staggering, "pays", lambda *_: False)
    split = {"backend": "auto", "device": ["cpu:0", "cpu:0"], "parallel": 3}
    with drafting(oracle := Oracle(), **split) as runtime:
        plain = finish(runtime, *greedy_jobs())
        oracle.texts = [each.tokens for each in plain]
        last = runtime.pipeline.stages[-1]

        def fail_on_drafts(batch, step=last.step):
            if any(span.tentative for span in batch.spans):
                raise fault
            return step(batch)

        with monkeypatch.context() as patch, pytest.raises(type(fault)):
            patch.setattr(last, "step", fail_on_drafts)
            finish(runtime, *(failed := greedy_jobs()))
        assert [each.error for each in failed] == [fault] * 3
        assert [each.tokens for each in finish(runtime, *greedy_jobs())] == oracle.texts
