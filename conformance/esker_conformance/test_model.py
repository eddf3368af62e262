"""Tiny models from end to end, and what their state must survive."""

import pickle

import numpy as np
import pytest

from .tiny import (
    MODELS,
    assert_agree,
    logits_of,
    read_in_chunks,
    reference_logits,
    running,
    some_tokens,
    span,
)

every_model = pytest.mark.parametrize("name", MODELS)


@pytest.fixture(params=["resident", "cached"])
def placement(request, device):
    """With `reproducible`, results depend on neither the cache nor the batch."""
    if request.param == "resident":
        return {}
    if device.info.is_host:
        pytest.skip("unsupported: the CPU has no expert cache")
    return {"expert_cache": 0.3, "reproducible": True}


@every_model
@pytest.mark.parametrize("way", ["prompts", "windows", "uneven"])
def test_logits_agree_with_the_reference(device, cpu, name, way):
    edges = {
        "prompts": [0, 110, 150],
        "windows": [*range(0, 140, 28), *range(140, 151)],
        "uneven": [0, 1, 4, 63, 66, 100, 101, 133, 150],
    }[way]
    with running(MODELS[name](), device, cpu) as pipeline:
        logits = read_in_chunks(pipeline, 0, some_tokens(0), edges)
    for part in (slice(0, 64), slice(64, 140), slice(140, 150)):
        assert_agree(logits[part], reference_logits(name)[part])


def scatter_pages(stage, rng):
    """Leaves holes at random among the slabs, for pages to fall into."""
    leases = [stage.slabs.lease(1) for _ in range(8)]
    for at in rng.permutation(8)[:5]:
        stage.slabs.release(leases[at])


@every_model
def test_interleaved_sequences_match_their_solo_runs(device, cpu, rng, name, placement):
    texts = [some_tokens(seed) for seed in (1, 2, 3)]
    prompts, ends = [(0, 50), (1, 61), (2, 40), (2, 120)], [75, 80, 138]
    with running(MODELS[name](), device, cpu, context=1024, **placement) as pipeline:
        solo = []
        for sequence, edges in enumerate([[0, 50, 75], [0, 61, 80], [0, 40, 120, 138]]):
            solo.append(read_in_chunks(pipeline, sequence, texts[sequence], edges))
            pipeline.release(sequence)

        scatter_pages(pipeline.stages[0], rng)
        done, pieces = [0, 0, 0], [[], [], []]
        for sequence, end in prompts:
            chunk = span(sequence, texts[sequence], done[sequence], end)
            pieces[sequence].append(logits_of(pipeline, chunk))
            done[sequence] = end
        pipeline.settle()

        rolled_back = 0
        while active := [s for s in rng.permutation(3).tolist() if done[s] < ends[s]]:
            spans, accepted = [], {}
            for s in active:
                right = min(int(rng.integers(1, 6)), ends[s] - done[s])
                wrong = rng.integers(200, size=rng.integers(4)).tolist()
                guess = texts[s][: done[s] + right] + wrong
                spans.append(span(s, guess, done[s], len(guess), right - 1 + len(wrong)))
                accepted[s] = right - 1
                rolled_back += len(wrong)
            cuts = np.cumsum([len(each.tokens) for each in spans])
            for s, rows in zip(active, np.split(logits_of(pipeline, *spans), cuts), strict=False):
                pieces[s].append(rows[: accepted[s] + 1])
                done[s] += accepted[s] + 1
            pipeline.commit(accepted)
        assert device.info.is_host or not pipeline.counts().cpu
    assert rolled_back
    for alone, parts in zip(solo, pieces, strict=True):
        np.testing.assert_array_equal(np.concatenate(parts), alone)


@every_model
@pytest.mark.parametrize("accepted", [0, 2, 5])
def test_a_commit_keeps_only_the_accepted_rows(device, cpu, name, accepted):
    tokens, end = some_tokens(1), 62 + accepted
    guess = tokens[:end] + some_tokens(2)
    with running(MODELS[name](), device, cpu) as pipeline:
        expected = read_in_chunks(pipeline, 0, tokens, [0, 61, 70])[end:]
        read_in_chunks(pipeline, 1, tokens, [0, 61])
        logits_of(pipeline, span(1, guess, 61, 67, tentative=5))
        pipeline.commit({1: accepted})
        np.testing.assert_array_equal(logits_of(pipeline, span(1, tokens, end, 70)), expected)


def test_a_window_replays_after_slabs_changed_hands(device, cpu, placement):
    """Pages and a prompt's buffers take the cache's slots, write over them, and give them back."""
    tokens, long = some_tokens(1), some_tokens(2, 500)
    with running(MODELS["transformer"](), device, cpu, **placement) as pipeline:
        slabs = pipeline.stages[0].slabs
        expected = read_in_chunks(pipeline, 0, tokens, [0, 4, 8])
        first_pages = slabs.leased.copy()
        pipeline.release(0)
        read_in_chunks(pipeline, 1, long, [0, 128, 256, 384, 500])
        assert slabs.leased[first_pages].all() and slabs.leased.sum() > first_pages.sum()
        while_lent = read_in_chunks(pipeline, 0, tokens, [0, 4, 8])
        pipeline.release(1)
        pipeline.settle()
        given_back = read_in_chunks(pipeline, 2, tokens, [0, 4, 8])
    np.testing.assert_array_equal(while_lent, expected)
    np.testing.assert_array_equal(given_back, expected)


@every_model
def test_a_fork_goes_its_own_way(device, cpu, name):
    ours, theirs = some_tokens(1), some_tokens(1)[:70] + some_tokens(2)
    with running(MODELS[name](), device, cpu) as pipeline:
        expected = [
            read_in_chunks(pipeline, s, t, [0, 70, 75, 80]) for s, t in enumerate([ours, theirs])
        ]
        read_in_chunks(pipeline, 2, ours, [0, 70])
        pipeline.fork(2, 3)
        for start in (70, 75):
            for sequence, text, whole in zip((2, 3), (ours, theirs), expected, strict=True):
                logits = logits_of(pipeline, span(sequence, text, start, start + 5))
                np.testing.assert_array_equal(logits, whole[start : start + 5])


@every_model
def test_a_sequence_goes_back_to_a_checkpoint(device, cpu, name):
    tokens, detour = some_tokens(1), some_tokens(1)[:70] + some_tokens(2)
    with running(MODELS[name](), device, cpu) as pipeline:
        expected = read_in_chunks(pipeline, 0, tokens, [0, 70, 80])
        read_in_chunks(pipeline, 1, detour, [0, 70])
        checkpoint = pipeline.checkpoint(1)
        logits_of(pipeline, span(1, detour, 70, 135))
        pipeline.rewind(1, 70, checkpoint)
        np.testing.assert_array_equal(logits_of(pipeline, span(1, tokens, 70, 80)), expected[70:])


@every_model
def test_a_saved_sequence_loads_under_another_placement(device, cpu, name):
    tokens = some_tokens(1)
    with running(MODELS[name](), device, cpu) as pipeline:
        read_in_chunks(pipeline, 0, tokens, [0, 70])
        saved = pickle.dumps(pipeline.save(0))
        expected = logits_of(pipeline, span(0, tokens, 70, 80))
    with running(MODELS[name](), device, cpu, cuts=[2]) as pipeline:
        read_in_chunks(pipeline, 0, some_tokens(2), [0, 5])
        pipeline.load(9, pickle.loads(saved))
        np.testing.assert_array_equal(logits_of(pipeline, span(9, tokens, 70, 80)), expected)


class ByMail:
    """A stage that is only ever shown copies, as one in another process would be."""

    def __init__(self, stage):
        self._stage, self.plan = stage, stage.plan  # a remote one too has its plan at hand

    def __getattr__(self, method):
        def call(*arguments):
            result = getattr(self._stage, method)(*pickle.loads(pickle.dumps(arguments)))
            return pickle.loads(pickle.dumps(result))

        return call


@every_model
def test_two_stages_match_one(device, cpu, name, placement):
    tokens = some_tokens(1)

    def converse(pipeline):
        logits = [read_in_chunks(pipeline, 0, tokens, [0, 60, 63, 64])]
        logits.append(logits_of(pipeline, span(0, tokens, 64, 70, tentative=5)))
        pipeline.commit({0: 2})
        return np.concatenate([*logits, logits_of(pipeline, span(0, tokens, 67, 69))])

    with running(MODELS[name](), device, cpu) as whole:
        expected = converse(whole)
    with running(MODELS[name](), device, cpu, [2], handoff="segments", **placement) as split:
        split.stages = [ByMail(stage) for stage in split.stages]
        np.testing.assert_array_equal(converse(split), expected)
