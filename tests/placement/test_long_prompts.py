"""A prompt borrows the room of pages that are still unused."""

from dataclasses import replace
from itertools import pairwise

import numpy as np
import pytest

from esker.device import DeviceOptions
from esker.engine.pipeline import Pipeline
from esker.engine.readers import PromptReader
from esker.experts.cache import ExpertCache
from esker_conformance import tiny
from esker_cpu.device import CpuDevice
from tests.api.rig import MIB, Card
from tests.placement.test_planner import open_stage, plan, run_to_the_end

CONTEXT = 2048
TIGHT = {"vram": 15 * MIB // 2, "context": CONTEXT, "expert_cache": 0.5}


@pytest.fixture(scope="module")
def cpu():
    with CpuDevice(0, DeviceOptions(1)) as device:
        yield device


@pytest.fixture
def card():
    with Card(prompt_rows=256) as device:
        yield device


def planned(device, **wishes):
    return plan(device, replace(tiny.transformer(), context=CONTEXT), **wishes)


@pytest.fixture
def parts(monkeypatch):
    """The first position and the rows of each run of a prompt's Program."""
    seen, read_part = [], PromptReader._read_part

    def watched(self, values, rows, *rest):
        seen.append((int(values["positions"][0]), rows))
        return read_part(self, values, rows, *rest)

    monkeypatch.setattr(PromptReader, "_read_part", watched)
    return seen


def test_chunks_shrink_only_as_the_context_fills(card, cpu, parts):
    tight, tokens = planned(card, **TIGHT), tiny.some_tokens(0, CONTEXT)
    edges = range(0, CONTEXT + 1, 256)
    with open_stage(tight, card, cpu) as stage:
        logits = tiny.read_in_chunks(Pipeline([stage]), 0, tokens, edges)
        assert card.allocated <= TIGHT["vram"]
    sizes = [rows for _, rows in parts]
    assert sizes == sorted(sizes, reverse=True)
    assert sizes[0] == 256 > sizes[-1]
    assert all(start % rows == 0 for start, rows in parts)
    with open_stage(planned(cpu, context=CONTEXT), cpu, cpu) as stage:
        expected = tiny.read_in_chunks(Pipeline([stage]), 0, tokens, edges)
    np.testing.assert_array_equal(logits, expected)


def test_other_sequences_pages_are_never_borrowed(card, cpu):
    prompts = [900, 600, 500, 1500, 300]
    with open_stage(planned(card, **TIGHT, parallel=3), card, cpu) as stage:
        replies = run_to_the_end(stage, prompts)
    with open_stage(planned(cpu, context=CONTEXT, chunk=256), cpu, cpu) as stage:
        assert replies == run_to_the_end(stage, prompts)


def test_a_repeatable_run_has_one_size_of_chunk(card):
    repeatable = planned(card, **TIGHT | {"vram": 8 * MIB}, reproducible=True)
    assert {prompt.program.rows for prompt in repeatable.prompts} == {repeatable.chunk}
    assert repeatable.chunk < planned(card, **TIGHT).chunk


def test_the_cache_follows_a_chunks_pages_in_one_go(card, cpu, monkeypatch):
    calls, follow = [], ExpertCache._follow_leases
    monkeypatch.setattr(ExpertCache, "_follow_leases", lambda self: calls.append(follow(self)))
    with open_stage(planned(card, expert_cache=0.5), card, cpu) as stage:
        calls.clear()
        tiny.read_in_chunks(Pipeline([stage]), 0, tiny.some_tokens(0, 256), [0, 256])
        assert len(calls) == 2  # its four pages, and its scratch
        stage.release(0)
        assert len(calls) == 3


def test_a_short_chunk_borrows_less_unless_it_ends_a_long_prompt(card, cpu, monkeypatch):
    monkeypatch.setattr("esker.placement.fitting._TURN_ROWS", 64)
    roomy, tokens = planned(card, expert_cache=0.5), tiny.some_tokens(0, 400)
    edges, borrowed, logits = [0, 256, 300, 350, 400], [], []
    with open_stage(roomy, card, cpu) as stage:
        for start, end in pairwise(edges):
            logits.append(tiny.read_in_chunks(Pipeline([stage]), 0, tokens, [start, end]))
            borrowed.append(len(stage.slabs.borrowed))
            if start:
                stage.settle()
    assert borrowed[0] == borrowed[1] > borrowed[2] == borrowed[3]
    with open_stage(planned(cpu, context=CONTEXT), cpu, cpu) as stage:
        expected = tiny.read_in_chunks(Pipeline([stage]), 0, tokens, edges)
    np.testing.assert_array_equal(np.concatenate(logits), expected)
