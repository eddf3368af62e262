"""Replies as they are on the wire, checked against the official SDKs' own types."""

import json
from functools import cache

import anthropic
import openai
from pydantic import BaseModel, TypeAdapter

CHAT, COMPLETIONS = "/v1/chat/completions", "/v1/completions"
RESPONSES, MESSAGES = "/v1/responses", "/v1/messages"
_TYPES = {
    CHAT: (openai.types.chat.ChatCompletion, openai.types.chat.ChatCompletionChunk),
    COMPLETIONS: (openai.types.Completion, openai.types.Completion),
    RESPONSES: (openai.types.responses.Response, openai.types.responses.ResponseStreamEvent),
    MESSAGES: (anthropic.types.Message, anthropic.types.RawMessageStreamEvent),
}
PATHS = list(_TYPES)
_OUR_ADDITIONS = {"timings", "reasoning_content", "store", "status", "bytes"}
_adapter = cache(TypeAdapter)

WEATHER = {
    "name": "weather",
    "description": "Tells the weather in a city.",
    "parameters": {
        "type": "object",
        "properties": {"city": {"type": "string"}, "days": {"type": "integer"}},
        "required": ["city"],
    },
}


def call(name, **arguments):
    """As a Qwen model writes it."""
    written = "".join(f"<parameter={k}>\n{v}\n</parameter>\n" for k, v in arguments.items())
    return f"<tool_call>\n<function={name}>\n{written}</function>\n</tool_call>"


def thinking(reasoning, answer):
    return f"{reasoning}\n</think>\n\n{answer}"


def user(content):
    return {"role": "user", "content": content}


def asking(path, text, limit=200, /, **fields):
    """The least body for that API."""
    if path == RESPONSES:
        return {"input": text, "max_output_tokens": limit, **fields}
    question = {"prompt": text} if path == COMPLETIONS else {"messages": [user(text)]}
    return {**question, "max_tokens": limit, **fields}


def checked(shape, data):
    value = _adapter(shape).validate_json(json.dumps(data), strict=True)
    assert set(_unknown_fields(value)) <= _OUR_ADDITIONS
    return value


def _unknown_fields(value):
    if isinstance(value, BaseModel):
        yield from value.model_extra
        value = list(vars(value).values())
    if isinstance(value, list):
        for each in value:
            yield from _unknown_fields(each)


def whole(server, path, body):
    response = server.http.post(path, content=json.dumps(body), headers=JSON)
    assert response.status_code == 200, response.text
    return checked(_TYPES[path][0], response.json())


JSON = {"Content-Type": "application/json"}


def frames(path, text):
    """The data of each event, whose name is checked."""
    *events, rest = text.split("\n\n")
    assert not rest
    for event in events:
        fields = dict(line.split(": ", 1) for line in event.split("\n"))
        data = "[DONE]" if fields["data"] == "[DONE]" else json.loads(fields["data"])
        assert fields.get("event") == (data["type"] if path in (RESPONSES, MESSAGES) else None)
        yield data


def streamed(server, path, body):
    response = server.http.post(path, json={**body, "stream": True})
    assert response.status_code == 200, response.text
    assert response.headers["Content-Type"].startswith("text/event-stream")
    events = [event for event in frames(path, response.text) if event != {"type": "ping"}]
    if path in (CHAT, COMPLETIONS):
        assert events.pop() == "[DONE]"
    if path == COMPLETIONS:  # the SDK has no type for a chunk, which has no finish_reason yet
        for choice in (choice for event in events for choice in event["choices"]):
            choice["finish_reason"] = choice["finish_reason"] or "stop"
    return [checked(_TYPES[path][1], event) for event in events]


def text_of(path, reply):
    if path == MESSAGES:
        return "".join(block.text for block in reply.content if block.type == "text")
    if path == RESPONSES:
        return reply.output_text
    return reply.choices[0].text if path == COMPLETIONS else reply.choices[0].message.content


def streamed_text_of(path, events):
    if path == MESSAGES:
        deltas = [event.delta for event in events if event.type == "content_block_delta"]
        return "".join(delta.text for delta in deltas if delta.type == "text_delta")
    if path == RESPONSES:
        return "".join(e.delta for e in events if e.type == "response.output_text.delta")
    choices = [choice for event in events for choice in event.choices]
    return "".join(c.text if path == COMPLETIONS else c.delta.content or "" for c in choices)


def openai_for(server):
    return openai.OpenAI(base_url=f"{server.url}/v1", api_key="any", max_retries=0, timeout=300)


def anthropic_for(server):
    return anthropic.Anthropic(base_url=server.url, api_key="any", max_retries=0, timeout=300)
