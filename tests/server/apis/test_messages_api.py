import pytest

from tests.server.apis.wire import MESSAGES, WEATHER, asking, call, streamed, thinking, user, whole

TOOL = {"name": "weather", "input_schema": WEATHER["parameters"]}
THINKS = {"type": "enabled", "budget_tokens": 1024}
REPLY = thinking(
    "Two cities.", f"Looking.\n\n{call('weather', city='Å', days=5)}\n{call('weather', city='B')}"
)


def result(content, **fields):
    return user([{"type": "tool_result", "tool_use_id": "t", "content": content, **fields}])


def used(name):
    block = {"type": "tool_use", "id": "t", "name": name, "input": {}}
    return {"role": "assistant", "content": [block]}


def test_each_block_starts_and_stops_once(server):
    server.script(REPLY)
    body = asking(MESSAGES, "Hello", 2000, tools=[TOOL], thinking=THINKS)
    start, *blocks, delta, stop = streamed(server, MESSAGES, body)
    assert (start.type, stop.type) == ("message_start", "message_stop")
    assert delta.delta.stop_reason == "tool_use"
    assert [event.index for event in blocks] == sorted(event.index for event in blocks)
    for index, kind in enumerate(["thinking", "text", "tool_use", "tool_use"]):
        first, *middle, last = [event for event in blocks if event.index == index]
        assert (first.content_block.type, last.type) == (kind, "content_block_stop")
        assert {event.type for event in middle} == {"content_block_delta"}


def test_a_streamed_reply_is_taken_back_as_history(server, claude):
    server.script(REPLY, "Sunny.")
    common = {"model": "any", "tools": [TOOL], "thinking": THINKS, "system": "Be brief."}
    messages = [user("How is the weather?")]
    with claude.messages.stream(messages=messages, max_tokens=2000, **common) as stream:
        first = stream.get_final_message()
    thought, text, *calls = first.content
    assert (thought.thinking, text.text) == ("Two cities.", "Looking.")
    assert [each.input for each in calls] == [{"city": "Å", "days": 5}, {"city": "B"}]

    results = [{"type": "tool_result", "tool_use_id": c.id, "content": "sun"} for c in calls]
    messages += [{"role": "assistant", "content": first.content}, user(results)]
    with claude.messages.stream(messages=messages, max_tokens=2000, **common) as stream:
        usage = stream.get_final_message().usage
    before, after = server.prompts()[-2:]
    assert after.startswith(before + REPLY)
    counted = claude.messages.count_tokens(messages=messages, **common).input_tokens
    earlier, latest = map(len, server.prompts("tokens")[-2:])
    assert usage.input_tokens + usage.cache_read_input_tokens == counted == latest
    assert usage.cache_read_input_tokens >= earlier


def test_a_billing_line_does_not_spoil_the_prefix(server):
    for number in (1, 2):
        billing = f"x-anthropic-billing-header: cc_version=2.1.{number}; cch={number};"
        system = [{"type": "text", "text": text} for text in (billing, "A long rule. " * 100)]
        usage = whole(server, MESSAGES, asking(MESSAGES, "Hello", 1, system=system)).usage
    assert usage.input_tokens < 0.05 * usage.cache_read_input_tokens


def test_history_that_the_model_cannot_use_is_never_refused(server):
    image = {"type": "image", "source": {"type": "base64", "media_type": "image/png", "data": "AA"}}
    pdf = {"type": "document", "source": {"type": "base64", "data": "AA"}}
    note = {"type": "document", "title": "Note", "source": {"type": "text", "data": "Plain."}}
    hosted = [
        {"type": "redacted_thinking", "data": "AA"},
        {"type": "server_tool_use", "id": "s", "name": "web_search", "input": {"query": "q"}},
        {"type": "web_search_tool_result", "tool_use_id": "s", "content": {"error_code": "e"}},
        {"type": "a_kind_of_next_year", "source": {"new": 1}, "name": None, "content": 7},
    ]
    messages = [user("Hello"), {"role": "assistant", "content": hosted}, used("weather")]
    messages.append(result([image, pdf, note], is_error=True))
    tools = [TOOL, {"type": "web_search_20250305", "name": "web_search"}]
    whole(server, MESSAGES, {"messages": messages, "tools": tools, "max_tokens": 1})
    prompt = server.prompts()[-1]
    assert "web_search" not in prompt
    assert (
        "[the tool failed]\n[image omitted: this model reads only text]\n"
        "[file omitted: this model reads only text]\nNote\nPlain.\n</tool_response>"
    ) in prompt


def test_a_deferred_tool_is_shown_where_it_was_loaded(server):
    search = {"name": "search", "input_schema": {"type": "object"}}
    whole(server, MESSAGES, asking(MESSAGES, "Hello", 1, tools=[search]))
    server.script(call("weather", city="7", days=7))
    found = result([{"type": "tool_reference", "tool_name": "weather"}])
    body = {"messages": [user("Hello"), used("search"), found], "max_tokens": 200}
    reply = whole(server, MESSAGES, {**body, "tools": [search, {**TOOL, "defer_loading": True}]})
    before, after = server.prompts()[-2:]
    assert after.startswith(before)
    assert '"days": {"type": "integer"}' in after.removeprefix(before)
    assert reply.content[0].input == {"city": "7", "days": 7}


@pytest.mark.parametrize(
    ("fields", "thinks"),
    [
        ({}, False),
        ({"thinking": {"type": "disabled"}, "output_config": {"effort": "max"}}, False),
        ({"thinking": {"type": "adaptive"}}, True),
        ({"output_config": {"effort": "low"}}, True),
    ],
)
def test_the_model_thinks_when_asked(server, fields, thinks):
    whole(server, MESSAGES, asking(MESSAGES, "Hello", 1, **fields))
    assert server.prompts()[-1].endswith("<think>\n") == thinks


def test_a_last_message_of_the_assistant_is_continued(server):
    messages = [user("Count"), {"role": "assistant", "content": "One,"}]
    server.script(" two, three")
    body = {"messages": messages, "max_tokens": 50, "stop_sequences": [", th"]}
    reply = whole(server, MESSAGES, body)
    assert server.prompts()[-1].endswith("One,")
    assert reply.content[0].text == " two"
    assert (reply.stop_reason, reply.stop_sequence) == ("stop_sequence", ", th")


def test_a_cut_call_keeps_what_it_has(server):
    server.script(call("weather", days=3, city="z" * 500))
    reply = whole(server, MESSAGES, asking(MESSAGES, "Hello", 90, tools=[TOOL]))
    assert (reply.stop_reason, reply.content[0].input["days"]) == ("max_tokens", 3)


def test_a_reply_that_fills_the_context_says_so(server):
    reply = whole(server, MESSAGES, asking(MESSAGES, "z" * 4000, 32000, ignore_eos=True))
    assert reply.stop_reason == "model_context_window_exceeded"
