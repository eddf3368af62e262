import random
from dataclasses import replace

import numpy as np
import pytest

from esker.engine.reading import least_missed
from esker_conformance.tiny import some_tokens
from tests.api.rig import card_backend, endless_file
from tests.engine.traffic import FILES, assert_as_if_cold, finish, job, serving

both_kinds = pytest.mark.parametrize("kind", FILES)
SYSTEM, OPENING = some_tokens(1, 270), [5, 6, 7]


def turn(*messages, **fields):
    """A chat's prompt, marked as a template's would be."""
    prompt = [token for message in (SYSTEM, *messages) for token in message]
    marks = len(SYSTEM), len(prompt) - len(messages[-1]), len(prompt)
    return job(prompt + OPENING, marks=marks, **fields)


@both_kinds
def test_a_new_turn_reads_only_what_is_new(kind):
    question, another = some_tokens(2, 50), some_tokens(3, 40)
    with serving(kind) as runtime:
        first = finish(runtime, turn(question))
        runtime.rows = 0
        verbatim = finish(runtime, turn(question, OPENING + first.reply, another))
        assert verbatim.cached == len(first.tokens) - 1
        assert runtime.rows == len(verbatim.tokens) - len(first.tokens)
        rewritten = turn(question, OPENING + first.reply, another, [9, 9], some_tokens(4, 45))
        assert finish(runtime, rewritten).cached == verbatim.prompt_length - len(OPENING)
        assert {each.slot for each in (first, verbatim, rewritten)} == {0}
    assert_as_if_cold(kind, first, verbatim, rewritten)


@both_kinds
def test_an_edited_message_and_a_shared_system_prompt(kind):
    history = some_tokens(2, 260)
    with serving(kind, context=1400, file=longer(kind)) as runtime:
        first = finish(runtime, turn(history, [11, *some_tokens(3, 50)]))
        edited = finish(runtime, turn(history, [12, *some_tokens(4, 50)]))
        stranger = finish(runtime, turn([history[0] + 1, *some_tokens(5, 60)]))
        again = finish(runtime, turn(history, [11, *some_tokens(3, 50)]))
    assert [each.cached for each in (first, edited, stranger, again)] == [0, 530, 270, 581]
    assert again.logprobs == first.logprobs
    assert_as_if_cold(kind, edited, stranger, context=1400, file=longer(kind))


def longer(kind):
    file = FILES[kind]()
    return replace(file, metadata={**file.metadata, f"{file.architecture}.context_length": 4096})


def test_a_prefix_that_prompts_share_is_learnt_without_marks():
    with serving(chunk=512) as runtime:
        jobs = [finish(runtime, job([*SYSTEM, n, *some_tokens(n, 50)])) for n in range(10, 13)]
    assert [each.cached for each in jobs] == [0, 0, len(SYSTEM)]


@both_kinds
def test_clients_that_come_together_read_their_system_prompt_once(kind):
    with serving(kind, context=1400, file=longer(kind), chunk=512) as runtime:
        jobs = finish(runtime, *(turn([n, *some_tokens(n, 40)]) for n in range(10, 14)))
    assert [each.cached for each in jobs] == [0, 270, 270, 270]
    assert_as_if_cold(kind, *jobs, chunk=512)


@both_kinds
def test_a_retry_resumes_from_the_last_finished_chunk(kind):
    with serving(kind) as runtime:
        runtime.submit(left := job(some_tokens(2, 500)))
        runtime.advance()
        runtime.advance()
        left.cancelled = True
        retry = finish(runtime, job(some_tokens(2, 500)))
    assert retry.cached == left.processed == 256
    assert_as_if_cold(kind, retry)


def test_long_prompts_take_turns():
    with serving(parallel=2, chunk=64) as runtime:
        jobs = job(some_tokens(2, 300)), job(some_tokens(3, 300))
        for each in jobs:
            runtime.submit(each)
        for _ in range(4):
            runtime.advance()
        assert [each.processed for each in jobs] == [128, 128]


def test_state_that_met_a_fault_is_not_kept():
    embedding = endless_file().weights["token_embd.weight"]
    data = embedding.data.copy()
    data[447].view(np.float32)[:] = np.nan
    file = endless_file(weights={embedding.name: replace(embedding, data=data)})
    with serving(file=file) as runtime:
        faulty = finish(runtime, job([*some_tokens(2, 100), 447, *some_tokens(3, 300)]))
        assert (faulty.finish_reason, faulty.processed) == ("error", 128)
        assert not any(slot.tokens for slot in runtime.slots())
        assert not runtime.scheduler.seating.archive.outlines()


def test_jobs_without_marks_neither_use_nor_leave_state():
    with serving(parallel=2) as runtime:
        finish(runtime, job(SYSTEM))
        assert finish(runtime, job(SYSTEM, marks=None)).cached == 0
        assert sorted(slot.tokens for slot in runtime.slots()) == [0, len(SYSTEM) + 5]


def test_checkpoints_thin_out_away_from_the_end():
    kept = []
    for position in range(1000, 101000, 1000):
        kept.append(position)
        if len(kept) > 8:
            kept.remove(least_missed(kept))
    assert (kept[0], kept[-2:]) == (1000, [99000, 100000])
    assert sum(position > 80000 for position in kept) >= 4
    assert any(10000 < position < 80000 for position in kept)


PLACES = {
    "cpu": {},
    "one slot, disk only": {"parallel": 1, "park_ram": 0},
    "card": {"backend": "card", "expert_cache": "30%", "kv_place": "host", "parallel": 2},
    "exact": {"backend": "card", "expert_cache": "60%", "reproducible": True},
}


@both_kinds
@pytest.mark.parametrize("place", PLACES)
def test_no_traffic_changes_a_reply(kind, place):
    """Chats that go on, branch, are cancelled and outgrow the context together."""
    rng, options = random.Random(place), PLACES[place]
    texts, jobs = [some_tokens(n, 60) for n in range(3)], []
    with card_backend():
        with serving(kind, **options) as runtime:
            for _ in range(200):
                if rng.random() < 0.15:
                    text = rng.choice(texts + [each.tokens for each in jobs[-4:]])
                    text = text[: rng.choice([400, 400, rng.randrange(1, 400)])]
                    prompt = text + some_tokens(len(jobs), rng.choice([0, 3, 40, 150]))
                    marks = 60, len(text), len(prompt) - 3
                    jobs.append(job(prompt, rng.choice([1, 8, 40]), marks))
                    runtime.submit(jobs[-1])
                if jobs and rng.random() < 0.02:
                    rng.choice(jobs[-3:]).cancelled = True
                runtime.advance()
            finish(runtime)
        assert sum(each.cached for each in jobs) > 300
        assert_as_if_cold(kind, *jobs, **{k: v for k, v in options.items() if "par" not in k})


def test_the_fewest_checkpoints_keep_a_mark_through_a_loop_of_tool_calls():
    text = some_tokens(1, 600)
    with serving(park_ram=0, park_disk=0, chunk=512, parallel=1) as runtime:
        finish(runtime, job(text[:110], reply=1, marks=[100]))
        for end in (150, 250, 350, 450):
            finish(runtime, job(text[:end], reply=1, marks=[100, 140, end - 10]))
        parted = finish(runtime, job([*text[:140], *some_tokens(2, 60)], marks=[100, 190]))
    assert parted.cached == 140


def test_a_turn_that_drops_reasoning_stays_in_its_slot():
    text = some_tokens(1, 300)
    with serving(park_ram=0, park_disk=0, parallel=2) as runtime:
        other = finish(runtime, job(some_tokens(3, 100)))
        finish(runtime, job(text[:110], marks=[100], lasting=100))
        loop = finish(runtime, job(text, marks=[100, 290], lasting=100))
        later = finish(runtime, job([*text[:100], *some_tokens(2, 60)]))
        assert (later.slot, later.cached) == (loop.slot, 100)
        assert finish(runtime, job(other.tokens)).cached > 100
