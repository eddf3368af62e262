"""Real weights choose a tool, and answer from its result. Nothing is scripted."""

import json

import pytest

from tests.server.apis.wire import anthropic_for, openai_for, user
from tests.server.server_rig import serving

NAME, ABOUT = "get_current_weather", "Get the current weather in a city."
SCHEMA = {
    "type": "object",
    "properties": {"city": {"type": "string", "description": "The name of the city."}},
    "required": ["city"],
}
QUESTION = "What is the weather like in Boston right now?"
RESULT = '{"temperature_celsius": 23, "sky": "sunny"}'
GREEDY = {"model": "any", "extra_body": {"temperature": 0}}


@pytest.fixture(scope="module")
def granite_server(granite, tmp_path_factory):
    with serving(tmp_path_factory.mktemp("granite"), "--context", 2048, model=granite) as server:
        yield server


def test_through_chat_completions(granite_server):
    function = {"name": NAME, "description": ABOUT, "parameters": SCHEMA}
    common = {"tools": [{"type": "function", "function": function}], "max_tokens": 80, **GREEDY}
    with openai_for(granite_server) as client:
        first = client.chat.completions.create(messages=[user(QUESTION)], **common)
        [made] = (message := first.choices[0].message).tool_calls
        result = {"role": "tool", "tool_call_id": made.id, "content": RESULT}
        last = client.chat.completions.create(messages=[user(QUESTION), message, result], **common)
    assert (made.function.name, json.loads(made.function.arguments)) == (NAME, {"city": "Boston"})
    assert "23" in last.choices[0].message.content
    assert last.usage.prompt_tokens_details.cached_tokens >= first.usage.prompt_tokens


def test_through_responses(granite_server):
    tool = {"type": "function", "name": NAME, "description": ABOUT, "parameters": SCHEMA}
    common = {"tools": [tool], "max_output_tokens": 80, **GREEDY}
    with openai_for(granite_server) as client:
        with client.responses.stream(input=QUESTION, **common) as stream:
            first = stream.get_final_response()
        [made] = first.output
        result = {"type": "function_call_output", "call_id": made.call_id, "output": RESULT}
        last = client.responses.create(input=[result], previous_response_id=first.id, **common)
    assert (made.name, json.loads(made.arguments)) == (NAME, {"city": "Boston"})
    assert "23" in last.output_text
    assert last.usage.input_tokens_details.cached_tokens >= first.usage.input_tokens


def test_through_messages(granite_server):
    tool = {"name": NAME, "description": ABOUT, "input_schema": SCHEMA}
    common = {"tools": [tool], "max_tokens": 80, **GREEDY}
    with anthropic_for(granite_server) as client:
        with client.messages.stream(messages=[user(QUESTION)], **common) as stream:
            [made] = stream.get_final_message().content
        result = {"type": "tool_result", "tool_use_id": made.id, "content": RESULT}
        messages = [user(QUESTION), {"role": "assistant", "content": [made]}, user([result])]
        last = client.messages.create(messages=messages, **common)
    assert (made.name, made.input) == (NAME, {"city": "Boston"})
    assert "23" in last.content[0].text
    assert last.usage.cache_read_input_tokens > last.usage.input_tokens
