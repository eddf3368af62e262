"""The MTP drafter. benchmarks/draft_agreement.py compares its logits with llama.cpp's."""

import json
import shutil
from dataclasses import replace

import numpy as np
import pytest

from esker.api.drafting import plan_with_drafter
from esker.api.models import model_of
from esker.engine.draft_length import DraftCosts
from esker.engine.messages import Batch, Span
from esker.errors import EskerError, MemoryBudgetError
from esker.formats import draft_head, read_gguf
from esker.host.settings import read_settings
from esker.placement import model_planner
from esker.placement.planner import plan_stage
from esker.tensor.blocks import Q2_0
from esker_drafters import mtp
from esker_drafters.lookup import PromptLookup
from tests.api.rig import MIB, card_backend
from tests.cli.shell import ON_CPU, esker
from tests.engine.head_files import ARCHITECTURES, write_files
from tests.engine.placements import on_each_placement
from tests.engine.traffic import finish, job, serving
from tests.models.tiny_checkpoints import VOCABULARY


@pytest.fixture(autouse=True)
def usual_drafts(monkeypatch):
    monkeypatch.delenv("ESKER_DRAFT", raising=False)


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    return {each: write_files(each, tmp_path_factory.mktemp(each)) for each in ARCHITECTURES}


@pytest.fixture(autouse=True)
def guesses(monkeypatch):
    """Three drafts whatever they cost. Each guess is noted with its text."""
    noted, guess = [], mtp._Chain.guess

    def noting(self, text, most):
        noted.append((list(text), guess(self, text, most)))
        return noted[-1][1]

    monkeypatch.setattr(mtp._Chain, "guess", noting)
    monkeypatch.setattr(DraftCosts, "best_length", lambda *given: min(given[-1], 3))
    return noted


def tokens(seed, count):
    return np.random.default_rng(seed).integers(VOCABULARY, size=count).tolist()


def running(path, **options):
    return serving(file=read_gguf(path), **{"context": 256} | options)


def jobs():
    return [job(tokens(n, length), 20, marks=None) for n, length in enumerate([50, 3, 9])]


@pytest.mark.parametrize("architecture", ARCHITECTURES)
@on_each_placement
def test_greedy_replies_keep_every_bit(files, architecture, options):
    outcomes = {}
    for draft in ("none", "mtp"):
        with running(files[architecture]["whole"], draft=draft, parallel=3, **options) as runtime:
            done = [finish(runtime, jobs()[0]), *finish(runtime, *jobs())]
        outcomes[draft] = [(each.tokens, each.logprobs, each.error) for each in done]
    assert outcomes["mtp"] == outcomes["none"]
    assert done[0].drafted > 20 and any(each.drafted for each in done[1:])


def drafted_afresh(runtime, text, depth):
    """By the head alone, from the model's rows for the whole text."""
    head, rows = runtime.resizer.head, []
    for at in range(0, len(text) - 1, 8):
        span = Span.of(-1, text, at, min(at + 8, len(text) - 1))
        rows.append(runtime.pipeline.step(Batch((span,), keep_hidden=8)).hidden)
    runtime.pipeline.release(-1)
    head.claim("afresh")
    chain = [head.read("afresh", 0, text[1:], np.concatenate(rows))]
    for position in range(len(text) - 1, len(text) + depth - 2):
        chain.append(head.read("afresh", position, [chain[-1][0]], chain[-1][1]))
    head.release("afresh")
    return [token for token, _ in chain]


@pytest.mark.parametrize("architecture", ARCHITECTURES)
def test_the_head_meets_the_rows_of_accepted_tokens_only(files, guesses, monkeypatch, architecture):
    """Random heads are never right, so the model's own reply stands in for some of the drafts."""
    with running(files[architecture]["whole"], parallel=4) as runtime:
        replies = [finish(runtime, job(tokens(n, 9), 24, marks=None)).tokens for n in (0, 1)]
        guess = mtp._Chain.guess

        def partly_right(self, text, most):
            reply = next(each for each in replies if each[:9] == text[:9])
            right = reply[len(text) :][: min(most, len(text) % 4)]
            return right + guess(self, text, most)[len(right) :]

        monkeypatch.setattr(mtp._Chain, "guess", partly_right)
        guesses.clear()
        again = finish(runtime, *(job(each[:9], 24, marks=None) for each in replies))
        assert [each.tokens for each in again] == replies and all(each.accepted for each in again)
        assert len(guesses) > 10
        for text, guessed in guesses:
            assert guessed and guessed == drafted_afresh(runtime, text, len(guessed))


@pytest.mark.parametrize("architecture", ARCHITECTURES)
def test_a_head_drafts_the_same_wherever_it_lies(files, guesses, tmp_path, architecture):
    paths, outcomes = files[architecture], []
    beside = shutil.copy(paths["plain"], tmp_path / "model.gguf")
    shutil.copy(paths["shared"], tmp_path / "mtp-model.gguf")
    shutil.copy(paths["plain"], tmp_path / "mtp-a-shared-one-with-no-head.gguf")
    named = [(paths["plain"], str(paths[kind])) for kind in ("separate", "shared")]
    for model, head in [(paths["whole"], None), (beside, None), *named]:
        with running(model, draft_model=head) as runtime:
            finish(runtime, jobs()[0])
        outcomes.append(list(guesses))
        guesses.clear()
    assert len({tuple(guess) for _, guess in outcomes[0]}) > 10
    assert all(each == outcomes[0] for each in outcomes)


class Notebook:
    """A head of 16 positions, whose rows are the positions of the text that they came from."""

    context = 16

    def __init__(self):
        self.held = []

    def claim(self, owner):
        return len(self.held)

    def read(self, owner, start, tokens, hidden):
        assert start <= len(self.held) and start + len(tokens) <= self.context
        self.held[start:] = zip(hidden[:, 0].tolist(), tokens, strict=True)
        return -1, np.array([[-1]])


def test_a_full_or_emptied_head_starts_again_from_the_latest_rows():
    head, rng, end, first = Notebook(), np.random.default_rng(0), 0, 0
    chain, text = mtp.MultiTokenPrediction(head).begin(), list(range(100, 2000))
    for turn in range(200):
        if turn % 17 == 0:  # a cached part of a prompt
            first = end = end + 5
        if turn % 13 == 0:
            head.held.clear()
        rows = np.arange(end, end := end + int(rng.integers(1, 5)))
        chain.observe(text, int(rows[0]), rows[:, None])
        if turn % 5 > 1:
            assert chain.guess(text[: end + 1], 3) == [-1] * 3
            real = head.held[:-2]
            assert real == [(at, text[at + 1]) for at in range(end - len(real), end)]
            assert min(4, end - first) <= len(real) <= end - first


def test_ids_that_are_no_tokens_are_borne(files):
    with running(files["qwen35moe"]["whole"]) as runtime:
        head, rows = runtime.resizer.head, np.ones((3, 128), np.float32)
        head.claim(0)
        odd, plain = (head.read(0, 0, ids, rows) for ids in ([-7, 1 << 40, 5], [0, 0, 5]))
    assert np.array_equal(odd[1], plain[1])


def test_a_prompt_in_pieces_gives_its_last_rows(files):
    text, kept = tokens(0, 100), []
    for options in ({}, {"backend": "auto", "device": ["cpu:0", "cpu:0"], "chunk": 64}):
        with running(files["qwen35moe"]["whole"], **options) as runtime:
            batch = Batch((Span.of(0, text, 0, 100),), keep_hidden=50)
            kept.append(runtime.pipeline.step(batch).hidden)
    assert kept[0].shape == kept[1].shape == (50, 128)
    assert np.median(((kept[0] - kept[1]) ** 2).sum(1) / (kept[0] ** 2).sum(1)) < 1e-3


@pytest.mark.parametrize("chunks", [(40, 128), (128, 40)])
@pytest.mark.parametrize("last", [10, 70, 512])
def test_stages_with_unequal_chunks_give_the_same_last_rows(files, monkeypatch, chunks, last):
    def hidden(**options):
        with running(files["qwen35moe"]["whole"], reproducible=True, **options) as runtime:
            batch = Batch((Span.of(0, tokens(0, 128), 0, 128),), keep_hidden=last)
            return runtime.pipeline.step(batch).hidden

    def with_own_chunk(model, layers, machine, wishes):
        return plan_stage(model, layers, machine, replace(wishes, chunk=chunks[layers.start > 0]))

    whole = hidden()
    monkeypatch.setattr(model_planner, "plan_stage", with_own_chunk)
    np.testing.assert_array_equal(hidden(backend="auto", device=["cpu:0", "cpu:0"]), whole)


def test_it_keeps_to_the_plan_shares_weights_and_outlasts_resizes(files, guesses):
    with card_backend() as opened:
        outcomes = []
        for budgets in ((), (48 * MIB, 64 * MIB)):
            with running(files["qwen4exp"]["whole"], backend="card", vram="64MiB") as runtime:
                runtime.submit(reply := jobs()[2])
                for budget in budgets:
                    for _ in range(4):
                        runtime.advance()
                    runtime.set_vram(budget)
                finish(runtime)
                [plan] = runtime.plan.stages
                assert opened.card.allocated == sum(plan.bytes.values()) - plan.bytes["driver"]
                own = {w.name for w in (*plan.draft_head.weights, *plan.draft_head.pinned_weights)}
                assert own and not own & {"output.weight", "token_embd.weight"}
            assert not opened.card.allocated and not opened.card.pinned
            outcomes.append((reply.tokens, list(guesses)))
            guesses.clear()
    assert outcomes[0] == outcomes[1] and reply.drafted


def test_auto_does_without_a_head_that_has_no_room(files, caplog):
    path = files["qwen4exp"]["whole"]
    with card_backend():
        with running(path, backend="card", draft="none", vram="64MiB") as runtime:
            low, high = 0, 64 * MIB
            while high - low > 4096:
                try:
                    runtime.resizer.plan(runtime.plan, {0: (middle := (low + high) // 2)}, 0)
                    high = middle
                except MemoryBudgetError:
                    low = middle
        with running(path, backend="card", vram=f"{high}B") as runtime:
            assert isinstance(runtime.drafter, PromptLookup)
        assert "no room for the MTP head" in caplog.text
        with pytest.raises(MemoryBudgetError, match="needs at least"):
            running(path, backend="card", vram=f"{high}B", draft="mtp").__enter__()


def test_the_plan_shows_it(files):
    words = "plan", files["qwen35moe"]["whole"], *ON_CPU
    assert "the MTP head" in esker(*words).stdout
    assert "MTP" not in esker(*words, "--draft", "lookup").stdout


def test_mistakes_are_named(files, tmp_path):
    plain, whole = files["qwen4exp"]["plain"], files["qwen4exp"]["whole"]

    def plan(*words):
        return esker("plan", plain, *ON_CPU, *words)

    plan("--draft", "mtp").assert_refused("has no MTP head", "--draft-model")
    plan("--draft-model", plain).assert_refused("has no MTP head")
    plan("--draft-model", tmp_path / "x.gguf").assert_refused("no MTP head at")
    plan("--draft-model", files["qwen35moe"]["shared"]).assert_refused("another model", "qwen35moe")
    with pytest.raises(EskerError, match="no MTP head for"):
        serving("attention", draft="mtp").__enter__()
    file, settings = read_gguf(whole), read_settings(ray="127.0.0.1:1", draft="mtp")
    with pytest.raises(EskerError, match="does not work with --ray"):
        plan_with_drafter(file, model_of(file, settings)[0], settings, None)


def test_large_experts_are_requantised_once(files, monkeypatch, tmp_path):
    monkeypatch.setattr(draft_head, "LARGE_EXPERTS", 0)
    monkeypatch.setenv("ESKER_HOME", str(tmp_path))
    path = files["qwen4exp"]["whole"]
    planned = json.loads(esker("plan", path, *ON_CPU, "--json").stdout)
    assert planned["stages"][0]["memory"]["draft_head"] and not list(tmp_path.rglob("*.gguf"))

    def loaded():
        with running(path) as runtime:
            assert finish(runtime, jobs()[1]).drafted
            [bank] = runtime.plan.stages[0].draft_head.window.banks
        [kept] = tmp_path.rglob("*.gguf")
        return bank.parts[0], kept, kept.stat().st_mtime_ns

    gate, kept, written = loaded()
    exact = read_gguf(path).weights[gate.name].decode()
    # Four even levels leave at least 0.119 of a normal variable, and these are off centre.
    assert gate.type == Q2_0 and ((gate.decode() - exact) ** 2).sum() < 0.15 * (exact**2).sum()
    assert loaded()[2] == written
    content = kept.read_bytes()
    kept.unlink()
    kept.write_bytes(content[:-999])
    assert loaded()[1].read_bytes() == content
