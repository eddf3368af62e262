import json
import math

import openai
import pytest

from tests.server.apis.wire import (
    CHAT,
    COMPLETIONS,
    WEATHER,
    asking,
    call,
    streamed,
    thinking,
    user,
    whole,
)

TOOLS = [{"type": "function", "function": WEATHER}]
TWO_CALLS = thinking(
    "Two cities.", f"Looking.\n\n{call('weather', city='007', days=5)}\n{call('weather', city='Å')}"
)


def test_two_streamed_calls_go_back_as_history_and_the_prefix_is_reused(server, gpt):
    server.script(TWO_CALLS, "Sunny.")
    messages = [user("How is the weather?")]
    with gpt.chat.completions.stream(model="any", messages=messages, tools=TOOLS) as stream:
        [choice] = stream.get_final_completion().choices
    calls = choice.message.tool_calls
    assert (choice.finish_reason, choice.message.content) == ("tool_calls", "Looking.")
    assert choice.message.reasoning_content == "Two cities."
    assert [json.loads(each.function.arguments) for each in calls] == [
        {"city": "007", "days": 5},
        {"city": "Å"},
    ]
    assert [each.index for each in calls] == [0, 1]
    assert calls[0].id != calls[1].id

    results = [{"role": "tool", "tool_call_id": each.id, "content": "sun"} for each in calls]
    messages += [choice.message, *results]
    reply = gpt.chat.completions.create(model="any", messages=messages, tools=TOOLS)
    before, after = server.prompts()[-2:]
    assert reply.choices[0].message.content == "Sunny."
    assert after.startswith(before + TWO_CALLS)
    cached = reply.usage.prompt_tokens_details.cached_tokens
    assert cached >= len(server.prompts("tokens")[-2])
    assert (reply.timings["cache_n"], reply.timings["prompt_n"]) == (
        cached,
        reply.usage.prompt_tokens - cached,
    )


def test_chunks_have_the_sdks_types_and_usage_comes_last(server):
    server.script(TWO_CALLS, TWO_CALLS)
    body = asking(CHAT, "Hello", 400, tools=TOOLS)
    usage = whole(server, CHAT, body).usage
    *chunks, last = streamed(server, CHAT, {**body, "stream_options": {"include_usage": True}})
    assert chunks[0].choices[0].delta.role == "assistant"
    assert [c.choices[0].finish_reason for c in chunks[-2:]] == [None, "tool_calls"]
    assert last.choices == []
    assert last.usage.total_tokens == usage.prompt_tokens + usage.completion_tokens
    assert last.timings["predicted_n"] == usage.completion_tokens
    assert 0 < usage.completion_tokens_details.reasoning_tokens < usage.completion_tokens


def test_a_call_cut_by_the_limit_ends_with_length_and_is_taken_back(server):
    server.script(call("weather", city="z" * 500))
    body = asking(CHAT, "Hello", 60, tools=TOOLS, reasoning_effort="none")
    [choice] = whole(server, CHAT, body).choices
    assert choice.finish_reason == "length"
    body["messages"] += [choice.message.to_dict(), user("Go on")]
    whole(server, CHAT, body)
    assert "zzzz" in server.prompts()[-1]


CHOOSE = {"name": "choose", "parameters": {"type": "object", "additionalProperties": False}}


@pytest.mark.parametrize(
    "choice",
    [
        {"type": "function", "function": {"name": "choose"}},
        {
            "type": "allowed_tools",
            "allowed_tools": {"mode": "required", "tools": [{"function": {"name": "choose"}}]},
        },
    ],
)
def test_a_chosen_tool_is_called(server, choice):
    tools = [*TOOLS, {"type": "function", "function": CHOOSE}]
    body = asking(CHAT, "Hello", 400, tools=tools, tool_choice=choice, parallel_tool_calls=False)
    [only] = whole(server, CHAT, body).choices[0].message.tool_calls
    assert (only.function.name, only.function.arguments) == ("choose", "{}")


def test_late_instructions_reach_a_strict_template_and_keep_the_prefix(server):
    start = [{"role": "developer", "content": "First rule."}, user("Hello")]
    late = [{"role": "system", "content": "Second rule."}, user("Again")]
    for messages in (start, [*start, {"role": "assistant", "content": "Hi"}, *late]):
        whole(server, CHAT, {"messages": messages, "max_tokens": 1})
    before, after = server.prompts()[-2:]
    assert after.startswith(before.removesuffix("<think>\n"))
    assert after.index("First rule.") < after.index("Hi") < after.index("Second rule.")


def test_parts_that_the_model_cannot_read_become_placeholders(server):
    image = {"type": "image_url", "image_url": {"url": "data:image/png;base64,AAAA"}}
    parts = [{"type": "text", "text": "See"}, image, {"type": "file", "file": {"file_id": "f"}}]
    whole(server, CHAT, asking(CHAT, parts, 1))
    assert "See\n[image omitted: this model reads only text]\n[file omit" in server.prompts()[-1]


@pytest.mark.parametrize(
    ("fields", "most"), [({"reasoning_effort": "high"}, 39), ({"thinking_budget_tokens": 5}, 10)]
)
def test_reasoning_leaves_room_for_an_answer(server, fields, most):
    [letter] = server.http.post("/tokenize", json={"content": "z"}).json()["tokens"]
    reply = whole(server, CHAT, asking(CHAT, "Hello", 40, logit_bias={letter: 100}, **fields))
    message = reply.choices[0].message
    assert set(message.reasoning_content) == set(message.content) == {"z"}
    assert reply.usage.completion_tokens_details.reasoning_tokens <= most


def test_a_stop_string_ends_the_answer_but_not_the_reasoning(server):
    server.script(thinking("x END x", "y END z"))
    [choice] = whole(server, CHAT, asking(CHAT, "Hello", stop=" END")).choices
    assert (choice.message.reasoning_content, choice.message.content) == ("x END x", "y")
    assert choice.finish_reason == "stop"


def test_logprobs_spell_the_answer_streamed_or_not(server):
    body = asking(CHAT, "Hello", 6, temperature=0, reasoning_effort="none")
    body |= {"logprobs": True, "top_logprobs": 3}
    [choice] = whole(server, CHAT, body).choices
    entries = choice.logprobs.content
    assert b"".join(bytes(e.bytes) for e in entries).decode(errors="replace") == (
        choice.message.content
    )
    for entry in entries:
        chances = [each.logprob for each in entry.top_logprobs]
        assert chances == sorted(chances, reverse=True)
        assert (len(chances), chances[0]) == (3, entry.logprob)
        assert sum(map(math.exp, chances)) <= 1
    choices = [chunk.choices[0] for chunk in streamed(server, CHAT, body)]
    pieces = [entry for each in choices if each.logprobs for entry in each.logprobs.content]
    assert [each.bytes for each in pieces] == [each.bytes for each in entries] != []


@pytest.mark.filterwarnings("ignore:deprecated")
def test_completions_take_token_ids_as_they_take_text(server, gpt):
    ids = server.http.post("/tokenize", json={"content": "Once upon"}).json()["tokens"]
    replies = [
        gpt.completions.create(model="any", prompt=prompt, max_tokens=5, temperature=0)
        for prompt in ("Once upon", ["Once upon"], ids, [ids])
    ]
    assert server.prompts("tokens")[-4:] == [ids] * 4
    assert len({reply.choices[0].text for reply in replies}) == 1
    with pytest.raises(openai.BadRequestError, match="several prompts"):
        gpt.completions.create(model="any", prompt=[ids, ids])


def test_completions_give_logprobs_with_offsets(server):
    server.script("zq z")
    [choice] = whole(server, COMPLETIONS, asking(COMPLETIONS, "Once", logprobs=2)).choices
    found = choice.logprobs
    assert "".join(found.tokens) == choice.text == "zq z"
    for token, offset, logprob, top in zip(
        found.tokens, found.text_offset, found.token_logprobs, found.top_logprobs, strict=True
    ):
        assert choice.text[offset:].startswith(token)
        assert top[token] == logprob < 0
