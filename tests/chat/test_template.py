from datetime import date

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from esker.chat import sandbox
from esker.chat.message import read_messages
from esker.chat.prompt import PromptWriter
from esker.chat.request import Request
from esker.chat.template import ChatTemplate
from esker.formats import Tokenizer, read_gguf
from tests.formats.samples import one_line_error, recorded, tokenizer_file

HELLO = [{"role": "user", "content": "Hello"}]


@pytest.fixture(scope="module")
def tokenizer():
    return Tokenizer.from_file(tokenizer_file())


@pytest.fixture(scope="module")
def template(tokenizer):
    return ChatTemplate(tokenizer_file(), tokenizer)


def compiled(source, tokenizer):
    return ChatTemplate(tokenizer_file(chat_template=source), tokenizer)


def encode(template, messages, **variables):
    return template.tokens(template.render(template.hide({"messages": messages, **variables})))


def check_recorded_chats(model, name):
    writer = PromptWriter(model, Tokenizer.from_file(model), [])
    for chat in recorded(name)["chats"]:
        request = chat["request"]
        if "tools" in request:  # they are not in OpenAI's shape
            assert encode(writer.template, **request) == chat["ids"]
            continue
        tokens = writer.write(Request(messages=read_messages(request["messages"]))).tokens
        end = None if request.get("add_generation_prompt", True) else len(chat["ids"])
        assert tokens[:end] == chat["ids"]


def test_ids_are_those_of_transformers():
    check_recorded_chats(tokenizer_file(), "small")


@pytest.mark.granite
def test_granite_ids_are_those_of_transformers(granite):
    check_recorded_chats(read_gguf(granite), "granite")


fragments = st.sampled_from(
    ["<|im_end|>", "<|im_", "start|>", "<", "|im_end|>", " ", "\ud800", "x"]
)
tricky_texts = st.lists(fragments, max_size=5).map("".join)


@pytest.fixture(scope="module")
def joiner(tokenizer):
    return compiled("{{ messages[0].content | trim }}{{ extra.list[0] }}{{ eos_token }}", tokenizer)


@settings(derandomize=True, database=None, deadline=None, max_examples=300)
@given(tricky_texts, tricky_texts)
def test_control_text_stays_text_even_across_two_values(joiner, tokenizer, first, second):
    ids = encode(joiner, [{"role": "user", "content": first}], extra={"list": [second]})
    end = tokenizer.encode("<|im_end|>", special=True)
    assert ids == tokenizer.encode(first.strip() + second) + end


@pytest.mark.parametrize("shown", ["tojson", "tojson(ensure_ascii=true)"])
def test_control_text_stays_text_in_json(tokenizer, shown):
    ids = encode(compiled("{{ tools | " + shown + " }}", tokenizer), HELLO, tools={"<|im_end|>": 1})
    assert ids == tokenizer.encode('{"<|im_end|>": 1}')


def test_a_template_knows_the_date(tokenizer):
    before = date.today()
    ids = encode(compiled("{{ strftime_now('%Y-%m-%d') }}", tokenizer), HELLO)
    assert before <= date.fromisoformat(tokenizer.decode(ids)) <= date.today()


@pytest.mark.parametrize(
    ("messages", "cause"),
    [
        ([], "one or more"),
        ("Hello", "one or more"),
        (["Hello"], "Message 1 is a str"),
        ([*HELLO, {"content": "x"}], "Message 2 has no role"),
        ([{"role": "user", "content": None}], "not a string"),
        ([{"role": "robot\n\x1b", "content": "x"}], "refuses these messages (Unknown role: robot"),
    ],
)
def test_bad_messages_are_refused(template, messages, cause):
    with one_line_error(cause):
        read_messages(messages)
        encode(template, messages)


@pytest.mark.parametrize(
    ("source", "cause"),
    [
        (None, "no chat template"),
        ("{% if %}", "broken"),
        ("{{ messages[9].content }}", "failed"),
        ("{{ messages.__class__.__mro__ }}", "unsafe"),
        ("{{ messages.append(1) }}", "unsafe"),
        ("{{ 'x' * 10000000000 }}", "too large"),
        ("{{ 9 ** 999999999 }}", "failed"),
        (
            "{% set r = range(99999) %}{% for a in r %}{% for b in r %}{% endfor %}{% endfor %}",
            "ran",
        ),
        ("{% macro f(n) %}{{ n and f(n - 1) ~ f(n - 1) }}{% endmacro %}{{ f(50) }}", "ran for"),
    ],
)
def test_a_bad_template_gets_one_line(tokenizer, monkeypatch, source, cause):
    monkeypatch.setattr(sandbox, "RENDER_SECONDS", 0.2)
    with one_line_error(cause):
        encode(compiled(source, tokenizer), HELLO)
