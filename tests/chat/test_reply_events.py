"""Characters, stop strings and log-probabilities, however a reply is cut into tokens."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from esker.chat.events import Candidate, Ended, Logprob, Text
from esker.chat.lookout import Lookout
from esker.engine.job import TokenLogprobs
from tests.chat.chat_rig import FAMILIES, model, tool

TOOLS = [tool("put", text={"type": "string"})]
FRAGMENTS = [
    *(
        "</think>",
        "<tool_call>",
        "</tool_call>",
        "<|tool_call|>",
        "\n",
        "\n\n",
        " ",
        "歪",
        "ab",
        "<",
    ),
    *("<tool_call>\n<function=put>\n", "<parameter=text>\n", "<parameter=n>", "\n</parameter>\n"),
    *("</function>", '<tool_call>{"name": "put", "arguments": {"text": "', '"', "\\", "}}", "5"),
    *('<tool_call>[{"arguments": {}, "name": "put"}', ",", "]"),
]


def recut(chat, tokens, rng):
    """The same bytes and tags, in tokens of chance."""
    cut, pending = [], b""
    for token in [*tokens, chat.end]:
        if token not in chat.tokenizer.tags.values():
            pending += chat.tokenizer.token_bytes(token)
            continue
        while pending:
            size = rng.choice([n for n in range(1, 10) if pending[:n] in chat.by_bytes])
            cut.append(chat.by_bytes[pending[:size]])
            pending = pending[size:]
        cut.append(token)
    return cut[:-1]


@pytest.mark.parametrize("family", FAMILIES)
@settings(derandomize=True, database=None, deadline=None, max_examples=100)
@given(
    st.lists(st.sampled_from(FRAGMENTS), max_size=12),
    st.lists(st.sampled_from(["b歪", "ba", "\n\n", "ab<", " "]), max_size=2),
    st.sampled_from(["stop", "length"]),
    st.sampled_from(["none", "low"]),
    st.randoms(use_true_random=True),
)
def test_events_do_not_depend_on_the_tokens(family, fragments, stops, reason, effort, rng):
    chat, fields = model(family), {"tools": TOOLS, "stop": stops, "effort": effort}
    usual = chat.encode("".join(fragments))
    expected = chat.read(usual, reason, **fields).whole
    for _ in range(2):
        assert chat.read(recut(chat, usual, rng), reason, **fields).whole == expected
    (str(expected[0]) + expected[1] + "".join(map("".join, expected[2]))).encode()


@settings(derandomize=True, database=None, deadline=None, max_examples=300)
@given(
    st.lists(st.text("ab", max_size=4)), st.lists(st.text("ab", min_size=1, max_size=4), max_size=3)
)
def test_the_first_string_to_end_is_found(pieces, strings):
    whole, lookout, clear, found = "".join(pieces), Lookout(strings), "", None
    for piece in pieces:
        text, found, _ = lookout.push(piece)
        clear += text
        if found:
            break
    prefixes = (whole[:end] for end in range(len(whole) + 1))
    expected = next((prefix for prefix in prefixes if prefix.endswith(tuple(strings))), whole)
    assert clear + (found or lookout.flush()) == expected
    assert bool(found) == any(string in whole for string in strings)


def test_only_whole_characters_are_given():
    chat = model("xml")
    _, parser = chat.prepare(effort="none", max_tokens=5)
    events = [parser.push(chat.by_bytes[bytes([byte])]) for byte in b"\xe6\xad\xaa\x85\xe6"]
    assert events == [[], [], [Text("歪")], [Text("\ufffd")], []]
    assert parser.finish("length") == [Text("\ufffd"), Ended("length", tokens=5)]


@pytest.mark.parametrize(
    ("reply", "expected"),
    [
        ("x</think>y", ("x", "y", [], "stop", None)),
        ("END</think>a EN", ("END", "a EN", [], "stop", None)),
        ("x</think>a ENDb", ("x", "a ", [], "stop_string", "END")),
        (
            "</think>E<tool_call><function=put><parameter=text>END",
            ("", "E", [("put", '{"text": "END"}')], "tool_calls", None),
        ),
    ],
)
def test_stop_strings_apply_to_the_answers_text(reply, expected):
    assert model("xml").read(reply, stop=["END", ""], effort="low", tools=TOOLS).whole == expected


def test_logprobs_are_those_of_the_answers_tokens():
    chat = model("xml")
    _, parser = chat.prepare(top_logprobs=1, tools=TOOLS)
    thought, answer = chat.encode("x\n</think>\n\n"), chat.encode("Hé")
    call = chat.encode("<tool_call><function=put></function></tool_call><|im_end|>")
    logprobs = TokenLogprobs(-1.5, [(chat.end, -0.5)])
    events = [event for token in thought + answer + call for event in parser.push(token, logprobs)]
    found = [event for event in events if isinstance(event, Logprob)]
    assert b"".join(event.chosen.spelling for event in found) == "Hé".encode()
    assert found[0] == Logprob(
        Candidate(answer[0], b"H", -1.5), [Candidate(chat.end, b"<|im_end|>", -0.5)]
    )
    ended = parser.finish("stop")[-1]
    assert (ended.tokens, ended.reasoning_tokens) == (len(thought + answer + call), 3)


GRANITE_CALL = '<tool_call>[{"arguments": {}, "name": "put"}]'
XML_CALL = "<tool_call>\n<function=put>\n</function>\n</tool_call>"


@pytest.mark.parametrize(
    ("family", "reply", "text"),
    [
        ("granite", GRANITE_CALL, ""),
        ("granite", f"a {GRANITE_CALL}b", "ab"),
        ("granite", "a <tool_call> b <too", "a <tool_call> b <too"),
        ("xml", f"a\n\n{XML_CALL}\n{XML_CALL}\n", "a"),
        ("xml", "<tool_call> is a tag\n", "<tool_call> is a tag\n"),
        ("xml-spelled", XML_CALL, ""),
    ],
)
def test_logprobs_spell_the_text_whatever_looked_like_a_call(family, reply, text):
    chat = model(family)
    _, parser = chat.prepare(top_logprobs=0, tools=TOOLS, effort="none")
    events = [e for token in chat.encode(reply) for e in parser.push(token, TokenLogprobs(-1, []))]
    events += parser.finish("stop")
    assert "".join(event.text for event in events if isinstance(event, Text)) == text
    assert b"".join(e.chosen.spelling for e in events if isinstance(e, Logprob)) == text.encode()
