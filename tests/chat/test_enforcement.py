"""Whatever a model would like to say, what the guide lets through has the shape asked for."""

import json
import random
import re
from dataclasses import replace

import jsonschema
import numpy as np
import pytest

from esker.chat import trial
from esker.chat.request import Tool
from esker.engine.guide import mask_of
from tests.api.rig import start
from tests.chat.chat_rig import FAMILIES, Model, Read, model, tool
from tests.formats.samples import one_line_error

TREE = {"type": "array", "items": {"$ref": "#/$defs/tree"}, "maxItems": 1}
SCHEMA = {
    "type": "object",
    "properties": {
        "text": {"type": "string"},
        "unit": {"enum": ["C", "F", 7]},
        "code": {"type": "string", "pattern": "^[a-c/]\\d$"},
        "note": {"anyOf": [{"$ref": "#/$defs/short"}, {"type": "null"}]},
        "count": {"type": "integer", "minimum": 3, "maximum": 40},
        "tree": {"$ref": "#/$defs/tree"},
        "flag": {"type": "boolean"},
    },
    "required": ["text", "unit", "code", "note", "count", "tree"],
    "additionalProperties": False,
    "$defs": {"tree": TREE, "short": {"type": "string", "minLength": 2, "maxLength": 3}},
}
TOOLS = [Tool("full", "", SCHEMA), tool("now"), tool("size", text={"type": "integer"})]
STRICT = [replace(each, strict=True) for each in TOOLS]


def allows(mask, token):
    return mask is None or bool(mask[token // 32] >> token % 32 & 1)


def babble(chat, seed, begin="", **fields):
    """A reply of chance tokens, with a liking for those that close things."""
    order, parser = chat.prepare(**{"effort": "none", "max_tokens": 3000, **fields})
    job, rng, events, reason = order.job(chat.tokenizer), random.Random(seed), [], None
    begun, closing = chat.encode(begin), chat.encode("\n</parameter>\n<")
    liked = [chat.end, *chat.encode('"'), *chat.encode("]"), *chat.encode("}"), *chat.encode(",")]
    while not reason:
        mask = mask_of(job.guide, len(chat.tokenizer))
        if not begun and rng.random() < 0.2:
            begun = closing.copy()
        begun = begun if begun and allows(mask, begun[0]) else []
        choices = [token for token in liked if allows(mask, token) and rng.random() < 0.2]
        everything = (t for t in range(len(chat.tokenizer)) if allows(mask, t))
        token = begun.pop(0) if begun else rng.choice(choices or list(everything))
        reason = job.append(token, None)
        events += parser.push(token)
    return Read(events + parser.finish(reason))


def accepts(chat, reply, **fields):
    guide = chat.prepare(**{"effort": "none", **fields})[0].job(chat.tokenizer).guide
    for token in [*chat.encode(reply), chat.end]:
        if not allows(guide.allowed(), token):
            return False
        guide.accept(token)
    return True


def check_calls(read):
    assert read.calls and read.ended.reason == "tool_calls"
    for name, arguments in read.calls:
        jsonschema.validate(arguments, next(t.parameters for t in TOOLS if t.name == name))
    return [name for name, _ in read.calls]


@pytest.mark.parametrize("effort", ["none", "high"])
def test_an_answer_follows_its_schema_after_any_reasoning(effort):
    for seed in range(8):
        read = babble(model("xml"), seed, json_schema=SCHEMA, effort=effort, thinking_budget=9)
        jsonschema.validate(json.loads(read.text), SCHEMA)
        assert bool(read.ended.reasoning_tokens) == (effort == "high")


def test_a_guides_fork_goes_its_own_way():
    chat = model("xml")
    order, _ = chat.prepare(effort="high", thinking_budget=2, json_schema={"enum": ["ab", "cd"]})
    guide, replies = order.job(chat.tokenizer).guide, []
    for each in (guide.fork(), guide):
        replies.append([])
        for _ in range(20):
            mask = each.allowed()
            token = next(t for t in range(len(chat.tokenizer)) if allows(mask, t))
            if token in chat.tokenizer.end_tokens:
                break
            each.accept(token)
            replies[-1].append(token)
    assert replies[0] == replies[1]
    assert re.search('«</think>»\n\n"(ab|cd)"$', chat.spell(replies[0]))


def test_forced_text_is_neither_normalised_nor_a_tag():
    text = "cafe\u0301 <tool_call>"
    assert model("xml").tokenizer.decode(model("xml").encode(text)) != text
    assert json.loads(babble(model("xml"), 0, json_schema={"const": text}).text) == text


@pytest.mark.parametrize("family", FAMILIES)
def test_required_and_named_calls_follow_their_schemas(family):
    chat = model(family)
    replies = [babble(chat, seed, tools=TOOLS, tool_choice="required") for seed in range(12)]
    assert len({name for read in replies for name in check_calls(read)}) > 1
    for seed in range(6):
        read = babble(chat, seed, tools=TOOLS, named_tool="full", effort="low", thinking_budget=5)
        assert (check_calls(read), read.text) == (["full"], "")


@pytest.mark.parametrize(
    ("family", "opener"),
    [*((each, "<tool_call>") for each in FAMILIES), ("granite", "<|tool_call|>")],
)
def test_strict_tools_leave_text_free_and_hold_every_call(family, opener):
    assert accepts(model(family), 'No call <here> {"a"\n', tools=STRICT)
    for seed in range(5):
        read = babble(model(family), seed, f"Well.\n{opener}", tools=STRICT)
        assert read.text == "Well." and check_calls(read)


def test_the_grammar_takes_calls_as_models_write_them():
    call = (
        "<tool_call>\n<function=put>\n<parameter=text>\n{}\n</parameter>\n</function>\n</tool_call>"
    )
    two = call.format("a</parameter>b\n") + "\n" + call.format("")
    fields = {"tools": [tool("put", text={"type": "string"})], "tool_choice": "required"}
    assert accepts(model("xml"), two, **fields)
    assert not accepts(model("xml"), two, **fields, parallel_tool_calls=False)
    assert not accepts(model("xml"), "Hello", **fields)


@pytest.mark.parametrize(
    ("schema", "good", "bad"),
    [
        ({"type": "boolean"}, ["true", "False"], ["yes"]),
        ({"anyOf": [{"type": "string"}, {"type": "integer", "minimum": 3}]}, ["5", "x"], ["2"]),
        ({"type": ["string", "integer"]}, ["5", "2x"], ["2.5"]),
        ({"type": ["string", "null"], "pattern": "a"}, ["null", "cat"], ["dog"]),
        ({"type": ["string", "array"], "maxItems": 1}, ["ls", '["ls"]'], ["[1, 2]"]),
        ({}, ["text", '{"a": [1]}', "1.5"], []),
    ],
)
def test_a_bare_value_keeps_to_the_kind_it_is_read_as(schema, good, bad):
    call = "<tool_call>\n<function=f>\n<parameter=v>\n%s\n</parameter>\n</function>\n</tool_call>"
    tools = [tool("f", strict=True, v=schema)]
    assert [v for v in good + bad if accepts(model("xml"), call % v, tools=tools)] == good


def test_with_tools_and_a_schema_the_reply_is_a_call_or_the_json():
    fields = {"tools": TOOLS, "json_schema": {"type": "integer"}}
    call = '<tool_call>\n{"name": "now", "arguments": {}}\n</tool_call>'
    assert [accepts(model("json"), r, **fields) for r in (call, "5", "Hi")] == [True, True, False]


@pytest.mark.parametrize("family", ["xml", "json"])
def test_a_schema_that_cannot_be_enforced_is_refused_only_if_strict(family):
    odd = tool("odd", items={"type": "array", "uniqueItems": True})
    assert babble(model(family), 1, tools=[odd], named_tool="odd").written[0][0] == "odd"
    with one_line_error("cannot be enforced", "uniqueItems"):
        model(family).prepare(tools=[replace(odd, strict=True)])


def test_forbidden_tools_cannot_be_called():
    qwen, granite = model("xml"), model("granite")
    assert qwen.prompt(tools=TOOLS, tool_choice="none") == qwen.prompt(tools=TOOLS)
    assert accepts(qwen, "Hi", tools=TOOLS, tool_choice="none")
    assert not accepts(qwen, "<tool_call>", tools=TOOLS, tool_choice="none")
    assert granite.prompt(tools=TOOLS, tool_choice="none") == granite.prompt()


def test_a_model_that_opens_its_own_reasoning_may_do_so_before_the_json():
    chat = Model("{{ messages[0].content }}{{ enable_thinking }}")
    thought, fields = "<think>\nHm\n</think>\n\n5", {"json_schema": {"type": "integer"}}
    assert all(accepts(chat, reply, **fields, effort="low") for reply in (thought, "5"))
    assert not accepts(chat, thought, **fields, effort="none")
    assert not accepts(chat, "<think>\nHm", **fields, effort="low")


@pytest.mark.parametrize(
    ("fields", "thought"),
    [
        ({"max_tokens": 40}, 20),
        ({"thinking_budget": 7}, 7),
        ({"thinking_budget": 99, "max_tokens": 100}, 50),
    ],
)
def test_reasoning_is_closed_in_time_for_an_answer(fields, thought):
    chat = model("xml")
    order, _ = chat.prepare(effort="high", **fields)
    job, [x] = order.job(chat.tokenizer), chat.encode("x")
    for _ in range(thought + 8):
        mask = mask_of(job.guide, len(chat.tokenizer))
        job.append(next(t for t in (x, *range(len(chat.tokenizer))) if allows(mask, t)), None)
    assert re.fullmatch(f"x{{{thought}}}\n«</think>»\n\nx+", chat.spell(job.reply))


def test_the_engine_decodes_under_the_guide():
    chat, schema = model("xml"), {"type": "array", "items": {"enum": ["é", 1]}, "maxItems": 3}
    order, parser = chat.prepare(
        json_schema=schema, max_tokens=60, sampling={"seed": 1}, context=200
    )
    runtime, job = start(chat.file, context=200), order.job(chat.tokenizer)
    try:
        runtime.submit(job)
        while not job.finish_reason:
            runtime.advance()
    finally:
        runtime.close()
    read = Read([e for token in job.reply for e in parser.push(token)] + parser.finish("stop"))
    assert job.finish_reason == "stop" and read.reasoning
    jsonschema.validate(json.loads(read.text), schema)


@pytest.mark.parametrize(
    ("gbnf", "good", "bad"),
    [
        ('root ::= a b\na ::= "x"+\nb ::= "xy"', ["xxy", "xxxy"], ["xy"]),
        (r'root ::= "\u00e9\[" . [^a-c\]/-]{1,2} # note', ["é[\nd", "é[.^^"], ["é[.b", "é[.-"]),
        ('root ::= ("(" root ")" |\n)"!"+?', ["", "(()!)"], ["(", ")("]),
        ('root ::= "a"{0} "b" ("c" root){0, 0} "d"{0,}', ["b", "bdd"], ["ab", "bcb"]),
    ],
)
def test_gbnf_means_what_it_does_in_llama_cpp(gbnf, good, bad):
    assert [text for text in good + bad if accepts(model("xml"), text, gbnf=gbnf)] == good


def chain(length):
    links = {f"d{n}": {"$ref": f"#/$defs/d{n + 1}"} for n in range(length)}
    return {"$ref": "#/$defs/d0", "$defs": {**links, f"d{length}": {}}}


DOUBLING = 'root ::= r0\nr50 ::= "b"\n' + "".join(
    f"r{n} ::= r{n + 1} r{n + 1}\n" for n in range(50)
)


@pytest.mark.parametrize(
    ("fields", "cause"),
    [
        ({"json_schema": {"type": "thing"}}, "thing"),
        ({"json_schema": {"$ref": "#/$defs/lost"}}, "lost"),
        ({"json_schema": {"type": "integer", "minimum": 5, "maximum": 1}}, "Unsatisfiable"),
        ({"json_schema": {"const": np.nan}}, "JSON"),
        ({"json_schema": chain(5000)}, "nest too deeply"),
        ({"tools": [Tool("f", "", {"anyOf": [{}]}, strict=True)]}, "cannot follow anyOf"),
        ({"gbnf": "root ::= other"}, "the rule other is missing"),
        ({"gbnf": 'root ::= "a"\nb ::= "open'}, "line 2"),
        ({"gbnf": 'root ::= ("a"'}, "left open"),
        ({"gbnf": "root ::= root"}, "allows no text"),
        ({"gbnf": DOUBLING}, "more than 0.3 seconds"),
    ],
)
def test_a_bad_grammar_is_refused_before_it_is_queued(monkeypatch, fields, cause):
    monkeypatch.setattr(trial, "COMPILE_SECONDS", 0.3)
    with one_line_error("cannot be enforced", cause):
        model("xml").prepare(**fields)


def test_a_grammar_that_fails_later_fails_with_one_line():
    chat = model("xml")
    guide = (
        chat.prepare(gbnf='root ::= "a" loop\nloop ::= loop', effort="none")[0]
        .job(chat.tokenizer)
        .guide
    )
    with one_line_error("allows no text"):
        guide.accept(*chat.encode("a"))
        guide.allowed()
