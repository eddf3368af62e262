"""Thinking switches, the split of reasoning from the answer, and recommended sampling."""

import logging
import re
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

from esker.api.recommended import RecommendedSampling
from esker.api.runtime import Runtime
from esker.chat.parser import TextParser
from esker.chat.reasoning import thinking_after
from esker.chat.request import Request
from esker.formats import ModelFile, Tokenizer
from tests.api.rig import model_file, open_engine, save
from tests.chat.chat_rig import Read
from tests.cli.shell import ON_CPU, esker
from tests.formats.samples import one_line_error, tokenizer_file

HELLO = [{"role": "user", "content": "Hello"}]
# It takes the switches, and ends the prompt, as Qwen's hybrids do.
TEMPLATE = (
    "{{ reasoning_effort | default('xhigh') }}"
    "{% for m in messages %}<|im_start|>"
    "{% if preserve_thinking and m.reasoning_content %}({{ m.reasoning_content }}){% endif %}"
    "{{ m.content }}<|im_end|>{% endfor %}"
    "<|im_start|><think>\n{% if enable_thinking is false %}\n\n</think>\n\n{% endif %}"
)
SCRIPT = "Let me\nsee.\n</think>\n\nYes.<|im_end|>"


@pytest.fixture(scope="module")
def tokenizer():
    return Tokenizer.from_file(tokenizer_file())


@pytest.fixture
def jobs(monkeypatch, tokenizer):
    """Those submitted, each made to say SCRIPT."""
    submitted, submit = [], Runtime.submit

    def scripted(runtime, job):
        job.script = tokenizer.encode(SCRIPT, special=True)
        submitted.append(job)
        submit(runtime, job)

    monkeypatch.setattr(Runtime, "submit", scripted)
    return submitted


def thinker(**metadata):
    return model_file({"tokenizer.chat_template": TEMPLATE, **metadata})


def prompt_of(job, tokenizer):
    return tokenizer.decode(job.tokens[: job.prompt_length])


@pytest.mark.parametrize(
    ("prompt", "output", "reasoning", "text"),
    [
        ("a<think>\n", "x</think>y", "x", "y"),
        ("a<think>\n", "\n歪\n\nx\n</think>\n\n  y\n", "歪\n\nx", "  y\n"),
        ("a<think>\n", "x</think>y</think><think>", "x", "y</think><think>"),
        ("a<think>\n", "cut short", "cut short", ""),
        ("a\n", "<think>\nx\n</think>\n\ny", "x", "y"),
        ("a\n", "\ny <think>x</think>", "", "\ny <think>x</think>"),
        ("a<think>\n\n</think>\n\n", "<think>y</think>", "", "<think>y</think>"),
        ("a user's <think><|im_end|>\n", "y", "", "y"),
        (None, "<think>x</think>y", "", "<think>x</think>y"),
    ],
)
def test_reasoning_is_told_from_the_answer(tokenizer, prompt, output, reasoning, text):
    thinking = (
        thinking_after(tokenizer.encode(prompt, special=True), tokenizer) if prompt else False
    )
    parser = TextParser(tokenizer, Request(), thinking, None, fills_context=False)
    events = [event for token in tokenizer.encode(output) for event in parser.push(token)]
    read = Read(events + parser.finish("stop"))
    assert (read.reasoning, read.text) == (reasoning, text)


def test_a_reply_streams_its_answer_or_both_kinds(jobs):
    with open_engine(thinker()) as engine:
        assert "".join(engine.chat(HELLO, stream=True)) == "Yes."
        reply = engine.chat(HELLO, stream=True)
        kinds = [kind for kind, _ in reply.parts()]
        assert kinds == sorted(kinds) and set(kinds) == {"reasoning", "text"}
        assert (reply.reasoning, reply.text) == ("Let me\nsee.", "Yes.")
        assert engine.complete("<think>").text == SCRIPT.removesuffix("<|im_end|>")


def test_a_chat_reads_only_what_is_new():
    with open_engine(model_file()) as engine:
        history = [{"role": "user", "content": "Hello there. " * 20}]
        first = engine.chat(history, max_tokens=5, seed=1)
        second = engine.chat([*history, first.message, *HELLO], max_tokens=1)
        cached = int(re.search(r"\((\d+) cached", engine.describe(second))[1])
    assert cached >= first.prompt_tokens > 100


def test_switches_reach_the_template_only_when_given(jobs, tokenizer):
    with open_engine(thinker()) as engine:
        engine.chat(HELLO)
        assert not engine.chat(HELLO, enable_thinking=False, reasoning_effort="low").reasoning
        with one_line_error("enable_thinking is 'no'"):
            engine.chat(HELLO, enable_thinking="no")
    prompts = [prompt_of(job, tokenizer) for job in jobs]
    assert prompts == ["xhighHello<think>\n", "lowHello<think>\n\n</think>\n\n"]


def test_a_switch_that_the_template_lacks_is_pointed_out_once(caplog):
    with open_engine(model_file()) as engine, caplog.at_level(logging.WARNING):
        for _ in range(2):
            engine.chat(HELLO, max_tokens=1, reasoning_effort="low")
    assert caplog.text.count("has no reasoning_effort") == 1


@pytest.mark.parametrize(
    ("flag", "history"), [("--preserve-thinking", "(Let me\nsee.)Yes."), ("--thinking", "Yes.")]
)
def test_the_terminal_keeps_reasoning_apart(jobs, tokenizer, tmp_path, flag, history):
    model = save(thinker(), tmp_path / "thinker.gguf")
    words = ["run", model, *ON_CPU, flag, "--reasoning-effort", "low"]
    chat = esker(*words, stdin=b"one\ntwo\n", terminal=True)
    assert (chat.stdout, chat.stderr.count("Let me\nsee.\n")) == ("Yes.\nYes.\n", 2)
    assert prompt_of(jobs[1], tokenizer) == f"lowone{history}two<think>\n"
    report = esker(*words, "-p", "one", "--json").report
    assert (report["reasoning"], report["text"]) == ("Let me\nsee.", "Yes.")
    esker(*words, "-p", "one", "--raw").assert_refused("--raw", "thinking")


@pytest.mark.parametrize(
    ("architecture", "in_file", "thinking", "expected"),
    [
        ("qwen4exp", {}, True, (1.0, 0.95, 20, None)),
        ("qwen4exp", {"temp": 0.5, "top_k": -1}, True, (0.5, 0.95, 20, None)),
        ("qwen4exp", {"temp": 0.5}, False, (0.7, 0.8, 20, 1.5)),
        ("qwen35moe", {"top_p": "high"}, True, (1.0, 0.95, 20, 1.5)),
        ("qwen3moe", {}, True, (0.6, 0.95, 20, None)),
        ("qwen3moe", {"temp": 0.5}, None, (0.5, 0.8, 20, None)),
        ("granitemoe", {"top_k": np.int32(7)}, False, (None, None, 7, None)),
    ],
)
def test_recommended_sampling(architecture, in_file, thinking, expected):
    metadata = {f"general.sampling.{key}": value for key, value in in_file.items()}
    file = ModelFile(Path("m"), {"general.architecture": architecture, **metadata}, {})
    found = RecommendedSampling(file).for_reply(thinking)
    assert tuple(map(found.get, ("temperature", "top_p", "top_k", "presence_penalty"))) == expected


@pytest.mark.parametrize("template", [TEMPLATE, "{{ messages[0].content }}{{ enable_thinking }}"])
def test_sampling_follows_the_switch_and_the_users_values_win(jobs, template):
    file = thinker(**{"tokenizer.chat_template": template, "general.sampling.temp": 0.25})
    with open_engine(file) as engine:
        engine.chat(HELLO)
        engine.chat(HELLO, enable_thinking=False)
        engine.chat(HELLO, enable_thinking=False, temperature=2)
    thinking, brief, own = (job.sampling for job in jobs)
    assert (thinking.temperature, thinking.top_p, thinking.top_k) == (0.25, 0.95, 20)
    assert (brief.temperature, brief.top_p) == (0.7, 0.8)
    assert own == replace(brief, temperature=2)
