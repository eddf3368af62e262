"""Calls in each format: read from a reply, and written back as history."""

import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from esker.chat import CallArguments, CallOpened, ChatFormat, Tool
from esker.chat.request import Message, ToolCall
from tests.api.rig import plugin
from tests.chat.chat_rig import ASK, FAMILIES, Model, model, tool

STRING = {"type": "string"}
TOOLS = [tool("put", text=STRING, size={"type": "integer"}), tool("now")]


def xml(name, **values):
    parameters = "".join(f"<parameter={k}>\n{v}\n</parameter>\n" for k, v in values.items())
    return f"<tool_call>\n<function={name}>\n{parameters}</function>\n</tool_call>"


def in_json(body):
    return f"<tool_call>\n{body}\n</tool_call>"


def written(family, calls):
    """As that family's models write them."""
    dumps = json.JSONEncoder(ensure_ascii=False).encode
    if family == "granite":
        return "<tool_call>" + dumps([{"arguments": a, "name": name} for name, a in calls])
    if family == "json":
        return "\n".join(in_json(dumps({"name": name, "arguments": a})) for name, a in calls)
    bare = [{k: v if k == "text" else dumps(v) for k, v in a.items()} for _, a in calls]
    return "\n".join(xml(name, **a) for (name, _), a in zip(calls, bare, strict=True))


@pytest.mark.parametrize("family", FAMILIES)
def test_two_calls_in_one_reply(family):
    calls = [("put", {"text": 'é "q"\n\\', "size": 5}), ("now", {})]
    reply = "I will.\n\n" + written(family, calls)
    read = model(family).read(reply, tools=TOOLS)
    assert (read.text, read.calls, read.ended.reason) == ("I will.", calls, "tool_calls")
    single = model(family).read(reply, tools=TOOLS, parallel_tool_calls=False)
    assert (single.calls, single.ended.reason) == (calls[:1], "tool_calls")
    for fields in ({}, {"tools": TOOLS, "tool_choice": "none"}):
        assert model(family).read(reply, **fields).text == reply


@pytest.mark.parametrize("family", ["xml", "json"])
def test_a_long_string_is_streamed_and_may_be_cut(family):
    reply = written(family, [("put", {"text": "one two three END"})]).partition(" END")[0]
    _, parser = model(family).prepare(tools=TOOLS, effort="none", max_tokens=999)
    events = [event for token in model(family).encode(reply) for event in parser.push(token)]
    assert events[0] == CallOpened(0, "put")
    assert "".join(event.text for event in events[1:]) == '{"text": "one two three'
    assert [event.reason for event in parser.finish("length")] == ["length"]


@pytest.mark.parametrize(
    ("schema", "text", "value"),
    [
        ({"$ref": "#/$defs/object"}, '{"k":1}', {"k": 1}),
        ({"anyOf": [{"type": "integer"}, {"type": "null"}]}, "5", 5),
        ({"type": ["integer", "null"]}, "None", None),
        (STRING, "007", "007"),
        ({"allOf": [{"$ref": "#/$defs/string"}]}, "true", "true"),
        ({"enum": ["1", "2"]}, "1", "1"),
        ({"type": ["string", "null"]}, "5", "5"),
        ({"type": ["string", "null"]}, "null", None),
        ({"type": "boolean"}, "True", True),
        ({"type": "number"}, "NaN", "NaN"),
        ({"type": "array"}, "[1, oops", "[1, oops"),
        ({"$ref": "#/$defs/loop"}, "[1]", [1]),
        ({"type": 7}, '"quoted"', '"quoted"'),
        (STRING, "\n  padded \n", "\n  padded \n"),
        (STRING, "", ""),
        (STRING, "a</parameter>b\n</parameter>\nc", "a</parameter>b\n</parameter>\nc"),
        (STRING, "a\n</parameter>", "a\n</parameter>"),
        (STRING, "a\n</parameter>\n<parameter=v>\nb", "a\n</parameter>\n<parameter=v>\nb"),
        (STRING, "a <think> </tool_call> b", "a <think> </tool_call> b"),
    ],
)
def test_xml_values_are_typed_by_the_schema(schema, text, value):
    loop = {"anyOf": [{"$ref": "#/$defs/loop"}] * 2}
    definitions = {"object": {"type": "object"}, "string": STRING, "loop": loop}
    tools = [Tool("f", "", {"properties": {"v": schema}, "$defs": definitions})]
    [(_, arguments)] = model("xml").read(xml("f", v=text, w=1), tools=tools).written
    assert arguments.replace(" ", "") == json.dumps({"v": value, "w": 1}).replace(" ", "")
    assert json.loads(arguments)["v"] == value


def test_a_call_that_is_spelled_out_is_only_text():
    qwen, example = model("xml"), xml("put", text="x")
    spelled = qwen.tokenizer.encode_without_tags(example)
    assert qwen.read(spelled, tools=TOOLS).whole == ("", example, [], "stop", None)
    before, after = map(qwen.encode, xml("put", text="@").split("@"))
    assert qwen.read(before + spelled + after, tools=TOOLS).calls == [("put", {"text": example})]


PUT = [("put", {"text": "x"})]
UNTIDY = [
    ("xml", xml("put", text="x").removesuffix("</tool_call>"), "", PUT),
    ("xml", xml("put", text="x").removesuffix("\n</function>\n</tool_call>"), "", PUT),
    ("xml", xml("put", text="x").replace("</parameter>\n", ""), "", PUT),
    ("xml", xml("put", text="x").replace("\n", ""), "", PUT),
    ("xml", xml("put", text="x").replace("</tool_call>", "") * 2, "", PUT * 2),
    ("xml", xml("put", text="x") + "\nDone.\n", "Done.\n", PUT),
    ("xml", "Use <tool_call> so:\n" + xml("put", text="x"), "Use <tool_call> so:", PUT),
    ("xml", "a <tool_call>\n<function=pu", "a <tool_call>\n<function=pu", []),
    ("xml-spelled", "a <tool_ \n", "a <tool_ \n", []),
    ("xml", xml("unknown", n=1), "", [("unknown", {"n": 1})]),
    ("json", '<tool_call>{"name": "put", "arguments": {"text": "x"', "", PUT),
    ("json", in_json('{"name": "put", "arguments": {"text": "x"}'), "", PUT),
    ("json", in_json('{"id": [1], "parameters": {"text": "x"}, "name": "put"}'), "", PUT),
    ("json", in_json(r'{"name": "put", "arguments": "{\"text\": \"x\"}"}'), "", PUT),
    ("json", '<tool_call>{"name": "put", "arguments": {"text": "x"</tool_call>', "", PUT),
    ("json", in_json('{"name": "now"}'), "", [("now", {})]),
    ("json", in_json('{"name": "f", "arguments": {"a": "1\n\\d"}}'), "", [("f", {"a": "1\n\\d"})]),
    (
        "json",
        in_json('{"name": "f", "arguments": {"a": "}</tool_call>"}}'),
        "",
        [("f", {"a": "}</tool_call>"})],
    ),
    (
        "json",
        in_json(r'{"name": "f", "arguments": {"a": "\u00e9\us"}}'),
        "",
        [("f", {"a": "é\\us"})],
    ),
    ("json", in_json('{"name": 5}'), in_json('{"name": 5}'), []),
    ("granite", '<|tool_call|>[{"name": "put", "arguments": {"text": "x"}}]', "", PUT),
    ("granite", '<tool_call>[{"arguments": {"text": "x"}, "name": "put"}}]', "", PUT),
    ("granite", "<tool_call>[]", "<tool_call>[]", []),
]


@pytest.mark.parametrize(("family", "reply", "text", "calls"), UNTIDY)
def test_untidy_calls_are_read_and_the_rest_stays_text(family, reply, text, calls):
    read = model(family).read(reply, tools=TOOLS)
    assert (read.text, read.calls) == (text, calls)
    assert read.ended.reason == ("tool_calls" if calls else "stop")


@pytest.mark.parametrize(
    "bad", ['{"text": "say "hi" now"}', '{"a": 1 < 2, "b": 3}', '{"a": 1\xa0, "b": 3}']
)
def test_bad_json_is_not_passed_off_as_a_shorter_call(bad):
    reply = in_json(f'{{"name": "put", "arguments": {bad}}}')
    assert model("json").read(reply, tools=TOOLS).written == [("put", bad)]


def test_a_call_on_a_line_of_its_own_ends_the_reasoning():
    reply = "I could <tool_call> it.\n" + xml("put", text="x")
    read = model("xml").read(reply, tools=TOOLS, effort="low")
    assert (read.reasoning, read.calls) == ("I could <tool_call> it.", PUT)


texts = st.lists(st.sampled_from(['"', "\\", "\n", " ", "é", "🙂", "<", "</parameter>x", "}", "a"]))
texts = texts.map("".join)
values = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats(-9, 9) | texts,
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(texts, inner, max_size=2),
    max_leaves=4,
)
arguments = st.fixed_dictionaries(
    {}, optional={"text": texts, "more": st.lists(values, max_size=2)}
)


@pytest.mark.parametrize("family", FAMILIES)
@settings(derandomize=True, database=None, deadline=None, max_examples=30)
@given(st.lists(st.tuples(st.just("put"), arguments), min_size=1, max_size=2), st.booleans())
def test_calls_come_back_as_the_tokens_that_the_model_wrote(family, calls, client_rewrites):
    chat, fields = model(family), {"tools": TOOLS, "effort": "low"}
    lead = "" if family == "granite" else "Hm.\n</think>\n\nI will.\n\n"
    reply = [*chat.encode(lead + written(family, calls)), chat.end]
    read = chat.read(reply, **fields)
    assert read.calls == calls
    compact = [(name, json.dumps(value, separators=(",", ":"))) for name, value in calls]
    returned = [ToolCall("", *call) for call in (compact if client_rewrites else read.written)]
    history = [*ASK, Message("assistant", read.text, read.reasoning, returned), Message("tool")]
    seen = chat.prompt(**fields) + reply
    assert chat.prompt(history, **fields)[: len(seen)] == seen


@pytest.mark.parametrize(
    ("family", "reply"),
    [
        ("xml", xml("put", size="1.50", more='[\n  {"k":1}\n]')),
        ("json", in_json('{"name": "put", "arguments": {\n  "size":1.50\n}}')),
    ],
)
def test_unusual_spelling_comes_back_too(family, reply):
    chat = model(family)
    returned = [ToolCall("", *call) for call in chat.read(reply, tools=TOOLS).written]
    tokens = chat.prompt([*ASK, Message("assistant", tool_calls=returned)], tools=TOOLS)
    assert reply in chat.tokenizer.decode(tokens)


def test_a_plugin_adds_a_format():
    class NameReader:
        def __init__(self, tools, tags):
            self.rest, self._seen = None, ""

        def push(self, text, last):
            self._seen += text
            name, semicolon, rest = self._seen.partition(";")
            if semicolon or last:
                self.rest = rest
                yield from (CallOpened(0, name), CallArguments(0, "{}"))

    form = ChatFormat(
        name="names", signs=["CALL "], openers=["CALL "], reader=NameReader, grammar=None, adapt=len
    )
    with plugin(esker_chat_formats=lambda: [form]):
        read = Model("Say CALL name;").read("CALL now;CALL put; ok", tools=TOOLS)
    assert (read.calls, read.text) == ([("now", {}), ("put", {})], "ok")
