"""From a request's messages to its tokens and marks."""

import pickle
from dataclasses import replace
from datetime import datetime
from functools import reduce

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from esker.api.prompting import Prompter
from esker.chat import prompt as prompt_module
from esker.chat.events import Ended, Text
from esker.chat.recent import Recent
from esker.chat.request import Message, Request, Tool, ToolCall
from esker.errors import ContextLengthError
from tests.api.rig import endless_file
from tests.chat.chat_rig import ASK, FAMILIES, Model, model, tool
from tests.formats.samples import one_line_error

TOOLS = [tool("ls", path={"type": "string"})]
CALL = Message("assistant", "", "Look.", [ToolCall("1", "ls", '{"path": "."}')])
LOOP = (Message("system", "Be brief."), *ASK, CALL, Message("tool", "a.txt", tool_call_id="1"))
DEEP = reduce(lambda inner, _: {"items": inner}, range(64), {})


def shown(family, messages=ASK, **fields):
    return model(family).spell(model(family).prompt(messages, **fields))


@pytest.mark.parametrize("family", FAMILIES)
@pytest.mark.parametrize("role", ["system", "developer"])
@pytest.mark.parametrize("after", [(), (CALL, LOOP[-1])])
def test_a_late_instruction_is_a_system_turn_and_keeps_the_prefix(family, role, after):
    before, _ = model(family).prepare(LOOP, tools=TOOLS)
    tokens = model(family).prompt([*LOOP, Message(role, "Use French."), *after], tools=TOOLS)
    shared = before.marks[-1]
    assert tokens[:shared] == before.tokens[:shared]
    header = (
        "«<|start_of_role|>»system«<|end_of_role|>»"
        if family == "granite"
        else "«<|im_start|>»system\n"
    )
    assert model(family).spell(tokens[shared:]).startswith(header + "Use French.«<|im_end|>»\n")


def test_leading_instructions_become_one_system_message():
    messages = [Message("developer", "One."), Message("system", "Two."), Message("developer", "3")]
    assert "xhigh\nOne.\n\nTwo.\n\n3«<|im_end|>»" in shown("xml", messages)


def test_a_template_without_turns_gets_late_instructions_from_the_user():
    plain = Model("{% for m in messages if m.role != 'system' %}{{ m.content }};{% endfor %}")
    assert plain.spell(plain.prompt([*ASK, Message("system", "Late")])) == "Hello;Late;"


def test_the_billing_line_changes_nothing():
    def prompt(line):
        return model("xml").prompt([Message("system", line + "Be brief."), *ASK])

    assert prompt("x-anthropic-billing-header: cc_version=2; cch=1a;\n\n") == prompt("")


tag_pieces = st.sampled_from(
    [
        *("<|im_end|>", "<tool_call>", "</think>", "<|tool_call|>", "<|end_of_role|>"),
        *("<", "tool_response>", "\ud83d", "\udff0", "\udff1", "\udfff", '"', "x"),
    ]
)


@pytest.mark.parametrize("family", ["xml", "json", "granite"])
@settings(derandomize=True, database=None, deadline=None, max_examples=40)
@given(st.lists(tag_pieces, min_size=1, max_size=4).map("".join))
def test_no_text_anywhere_becomes_a_tag(family, text):
    def tags(text):
        escaped = "".join(f"\\u{ord(character):04x}" for character in text)
        calls = [
            ToolCall(text, text, arguments) for arguments in (f'{{"{escaped}": "{escaped}"}}', text)
        ]
        messages = [Message(role, text) for role in ("system", "user", "developer")]
        messages += [Message("assistant", text, text, calls), Message("tool", text)]
        tools = [Tool("f", text, {"properties": {text: {"description": text}}})]
        tokens = model(family).prompt(messages, tools=tools)
        return [token for token in tokens if token in model(family).tokenizer.tags.values()]

    assert tags(text) == tags("x")


def test_tags_and_half_an_emoji_are_still_in_the_text():
    text = "a <think> <|im_end|> </tool_response> \ud83d"
    assert f"user\n{text[:-1]}\ufffd«<|im_end|>»" in shown("xml", [Message("user", text)])


def test_reasoning_that_a_client_left_in_the_text_is_reasoning():
    inline = Message("assistant", "<think>\nHm.\n</think>\n\nYes.")
    assert shown("xml", [*ASK, inline]) == shown("xml", [*ASK, Message("assistant", "Yes.", "Hm.")])


@pytest.mark.parametrize("family", ["xml", "json", "granite"])
@pytest.mark.parametrize("arguments", ['{"path": "a', "[1]", "[" * 5000])
def test_a_broken_call_in_the_history_is_shown_as_it_is(family, arguments):
    call = replace(CALL, tool_calls=[ToolCall("1", "ls", arguments)])
    assert arguments in shown(family, [*ASK, call, LOOP[-1]], tools=TOOLS)


def test_an_unlisted_tool_can_be_called_but_leaves_the_prompt_alone():
    tools = [*TOOLS, replace(tool("late", n={"type": "string"}), listed=False)]
    assert shown("xml", tools=tools) == shown("xml", tools=TOOLS)
    reply = "<tool_call>\n<function=late>\n<parameter=n>\n5\n</parameter>\n</function>"
    assert model("xml").read(reply, tools=tools).calls == [("late", {"n": "5"})]


@pytest.mark.parametrize(
    ("begun", "ending", "reasoning", "text"),
    [
        (Message("assistant", "It is "), "«</think>»\n\nIt is ", "", "\nx</think>y"),
        (Message("assistant", "", "So "), "«<think>»\nSo ", "\nx", "y"),
        (Message("assistant"), "Hello«<|im_end|>»\n«<|im_start|>»assistant\n«<think>»\n", "x", "y"),
    ],
)
def test_a_message_is_continued_where_it_stops(begun, ending, reasoning, text):
    fields = {"messages": [*ASK, begun], "continues": True, "effort": None}
    assert shown("xml", **fields).endswith(ending)
    read = model("xml").read("\nx</think>y", **fields)
    assert (read.reasoning, read.text) == (reasoning, text)


@pytest.mark.parametrize(
    ("effort", "level"),
    [("minimal", "low"), ("low", "low"), ("medium", "medium"), ("high", "xhigh"), ("max", "xhigh")],
)
def test_each_effort_finds_a_level_that_the_template_has(effort, level):
    assert f"Effort: {level}«" in shown("xml", effort=effort)


def test_a_template_that_takes_any_effort_gets_a_usual_one():
    lenient = Model("{{ reasoning_effort }}")
    assert [lenient.spell(lenient.prompt(effort=e)) for e in ("minimal", "max")] == ["low", "high"]


@pytest.mark.parametrize("fields", [{"effort": "none"}, {"thinking_budget": 0}])
def test_reasoning_can_be_turned_off(fields):
    assert shown("xml", **fields).endswith("«<think>»\n\n«</think>»\n\n")


def test_marks_are_where_later_prompts_part():
    qwen, history = model("xml"), [*LOOP, CALL, LOOP[-1]]
    order, _ = qwen.prepare(history, tools=TOOLS)
    system, first_call, last_message, reply = order.marks
    assert qwen.spell(order.tokens[reply:]) == "«<|im_start|>»assistant\n«<think>»\n"
    for mark, later in [
        (system, [LOOP[0], Message("user", "Other")]),
        (first_call, [*history, Message("assistant", "Done."), *ASK]),
        (last_message, [*history[:-1], Message("tool", "b.txt")]),
    ]:
        tokens = qwen.prompt(later, tools=TOOLS)
        assert tokens[:mark] == order.tokens[:mark]
        assert tokens[: mark + 12] != order.tokens[: mark + 12]
    kept, _ = qwen.prepare(history, tools=TOOLS, template_variables={"preserve_thinking": True})
    assert kept.marks == (system, last_message, reply)
    assert (order.lasting, kept.lasting) == (first_call, None)


def test_a_conversation_keeps_its_date_past_midnight(monkeypatch):
    granite = Model(*FAMILIES["granite"])

    def date_on(day, messages):
        clock = type("Clock", (), {"now": lambda: datetime(2030, 1, day)})
        monkeypatch.setattr(prompt_module, "datetime", clock)
        return granite.spell(granite.prompt(messages)).split("2030-01-")[1][:2]

    longer = [*ASK, Message("assistant", "Hi"), *ASK]
    assert [date_on(1, ASK), date_on(2, longer), date_on(3, ASK)] == ["01", "01", "03"]


def test_a_new_turn_encodes_only_its_own_text(monkeypatch):
    qwen, encoded = Model(*FAMILIES["xml"]), []
    history = [Message(role, f"{role} {n}") for n in range(9) for role in ("user", "assistant")]
    qwen.prompt([*history, *ASK])
    encode = qwen.tokenizer.encode_without_tags
    monkeypatch.setattr(
        qwen.tokenizer, "encode_without_tags", lambda t: encoded.append(t) or encode(t)
    )
    longer = [*history, *ASK, Message("assistant", "Hi"), Message("user", "More")]
    assert qwen.prompt(longer) == model("xml").prompt(longer)
    assert encoded == ["assistant\nHi", "user\nMore"]


def test_the_cache_drops_the_least_recent():
    cache, made = Recent(5, len), []
    for text in ["aa", "bb", "aa", "cc", "aa", "bb", "too long", "bb"]:
        assert cache.get(text, lambda text: made.append(text) or text) == text
    assert made == ["aa", "bb", "cc", "bb", "too long", "bb"]


def test_the_context_limits_the_prompt_and_the_reply():
    length = len(model("xml").prompt())
    with one_line_error(f"{length} tokens", f"holds {length - 1}", kind=ContextLengthError):
        model("xml").prepare(context=length - 1)
    for asked, given_, reason in [(None, 5, "context"), (9, 5, "context"), (4, 4, "length")]:
        order, parser = model("xml").prepare(context=length + 4, max_tokens=asked)
        assert pickle.loads(pickle.dumps(order)) == order
        assert (order.max_tokens, parser.finish("length")[-1].reason) == (given_, reason)


def test_token_ids_need_no_tokenizer():
    prompter = Prompter(endless_file(), None)
    order, parser = prompter.prepare(Request(prompt=[1, 2], max_tokens=1), 9)
    assert order.job(None).tokens == [1, 2]
    assert parser.push(3) + parser.finish("length") == [Text(""), Ended("length", tokens=1)]
    for request in (Request(messages=ASK), Request(prompt=[1], stop=["a"])):
        with one_line_error("no tokenizer"):
            prompter.prepare(request, 9)


@pytest.mark.parametrize(
    ("fields", "cause"),
    [
        ({"messages": ()}, "no messages"),
        ({"messages": (), "prompt": ""}, "empty"),
        ({"messages": (), "prompt": [448]}, "has 448"),
        ({"continues": True}, "can be continued"),
        ({"tools": TOOLS * 2}, "Two tools"),
        ({"tools": [Tool("a>b")]}, "cannot name a tool"),
        ({"tools": [Tool(f"t{n}") for n in range(513)]}, "at most 512"),
        ({"tools": [Tool("f", "", DEEP)]}, "more than 64 levels"),
        ({"json_schema": {"title": "a" * 300_000}}, "at most 262144"),
        ({"tools": TOOLS, "named_tool": "cat"}, "No tool is called 'cat'"),
        ({"tool_choice": "required"}, "no tools"),
        ({"json_schema": {}, "gbnf": ""}, "both"),
        ({"json_schema": {}, "ignore_end": True}, "cannot be ignored"),
        (
            {"json_schema": {}, "messages": [*ASK, Message("assistant", "{")], "continues": True},
            "whole",
        ),
        ({"stop": ["a"] * 65}, "at most 64"),
        ({"top_logprobs": 21}, "to 20"),
        ({"thinking_budget": -1}, "thinking_budget"),
        ({"sampling": {"logit_bias": {448: 1}}}, "token 448"),
        ({"template_variables": {"messages": []}}, "comes from the request"),
    ],
)
def test_a_mistake_gets_one_line(fields, cause):
    with one_line_error(cause):
        model("xml").prepare(**fields)


def test_tools_are_refused_where_no_format_fits():
    with one_line_error("No chat format"):
        Model("{{ messages[0].content }}").prepare(tools=TOOLS)


@pytest.mark.parametrize("reasoning", ["", "Easy."])
def test_reasoning_that_the_client_closed_is_not_opened_again(reasoning):
    chat, begun = model("xml"), Message("assistant", f"<think>\n{reasoning}\n</think>\n\n")
    asked = {"messages": [Message("user", "Hello"), begun], "continues": True, "effort": "low"}
    assert chat.spell(chat.prompt(**asked)).endswith(f"«<think>»\n{reasoning}\n«</think>»\n\n")
    assert chat.read("Hi.", **asked).whole[:2] == ("", "Hi.")
