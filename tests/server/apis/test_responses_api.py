import json

import openai
import pytest

from esker.errors import EskerError
from esker.server.apis import responses_store
from esker.server.apis.responses_history import Item
from esker.server.apis.responses_output import ResponseReply
from tests.server.apis.wire import RESPONSES, WEATHER, asking, call, streamed, thinking, user, whole

FUNCTION = {"type": "function", **WEATHER}
PATCH = {
    "type": "custom",
    "name": "patch",
    "format": {"type": "grammar", "syntax": "lark", "definition": "start: PATCH"},
}
TOOLS = [
    FUNCTION,
    PATCH,
    {"type": "namespace", "name": "goals", "description": "", "tools": [FUNCTION]},
    {"type": "web_search"},
]
CALLS = [
    call("weather", city="Å", days=5),
    call("patch", input='-a\n+"b"'),
    call("goals.weather", city="B"),
]
REPLY = thinking("Three things.", "Looking.\n\n" + "\n".join(CALLS))


def outputs_for(reply):
    calls = [item for item in reply.output if item.type.endswith("_call")]
    return [{"type": f"{c.type}_output", "call_id": c.call_id, "output": "done"} for c in calls]


def test_every_kind_of_item_streams_in_order(server):
    server.script(REPLY)
    events = streamed(server, RESPONSES, asking(RESPONSES, "Hello", 2000, tools=TOOLS))
    assert [event.sequence_number for event in events] == list(range(len(events)))
    assert (events[0].type, events[-1].type) == ("response.created", "response.completed")
    thought, message, plain, custom, nested = output = events[-1].response.output
    texts = [thought.content[0].text, message.content[0].text]
    texts += [plain.arguments, custom.input, nested.arguments]
    assert texts[:2] == ["Three things.", "Looking."]
    assert json.loads(plain.arguments) == {"city": "Å", "days": 5}
    assert (custom.type, custom.input) == ("custom_tool_call", '-a\n+"b"')
    assert (plain.namespace, nested.namespace, nested.name) == (None, "goals", "weather")
    for index, (item, text) in enumerate(zip(output, texts, strict=True)):
        added, *middle, done = [e for e in events if getattr(e, "output_index", None) == index]
        assert (added.type, added.item.id) == ("response.output_item.added", item.id)
        assert (done.type, done.item) == ("response.output_item.done", item)
        assert {event.item_id for event in middle} == {item.id}
        assert "".join(event.delta for event in middle if event.type.endswith("delta")) == text
    assert "start: PATCH" in server.prompts()[-1]
    assert "web_search" not in server.prompts()[-1]


def test_history_is_the_same_whether_stored_sent_or_referred_to(server, gpt):
    server.script(REPLY, "One.", "Two.", "Three.")
    common = {"model": "any", "tools": TOOLS, "instructions": "Be brief."}
    with gpt.responses.stream(input="Hello", **common) as stream:
        first = stream.get_final_response()
    results = outputs_for(first)
    references = [{"type": "item_reference", "id": item.id} for item in first.output]
    second = gpt.responses.create(input=results, previous_response_id=first.id, **common)
    gpt.responses.create(input=[user("Hello"), *first.output, *results], **common)
    gpt.responses.create(input=[user("Hello"), *references, *results], **common)
    before, stored, sent, referred = server.prompts()[-4:]
    assert stored == sent == referred
    assert stored.startswith(before + REPLY)
    assert second.output_text == "One."
    assert second.usage.input_tokens_details.cached_tokens >= first.usage.input_tokens


def test_a_stored_response_is_read_and_deleted(server, gpt):
    server.script("Kept.", "Next.", "Unkept.")
    kept = gpt.responses.create(input="Hello", instructions="Only once.", metadata={"k": "v"})
    assert gpt.responses.retrieve(kept.id).to_dict() == kept.to_dict()
    with pytest.raises(openai.BadRequestError, match="not streamed again"):
        gpt.responses.retrieve(kept.id, stream=True)
    following = gpt.responses.create(input="More", previous_response_id=kept.id)
    gpt.responses.delete(kept.id)
    unkept = gpt.responses.create(input="Last", previous_response_id=following.id, store=False)
    assert "Kept." in server.prompts()[-1]
    assert "Only once." not in server.prompts()[-1]
    for gone in (kept.id, unkept.id):
        for action in (gpt.responses.retrieve, gpt.responses.delete):
            with pytest.raises(openai.NotFoundError):
                action(gone)
        with pytest.raises(openai.BadRequestError) as raised:
            gpt.responses.create(input="More", previous_response_id=gone)
        assert raised.value.code == "previous_response_not_found"


@pytest.mark.parametrize(("bound", "value"), [("MAX_RESPONSES", 2), ("MAX_BYTES", 25_000)])
def test_the_store_forgets_what_was_used_least_lately(monkeypatch, bound, value):
    monkeypatch.setattr(responses_store, bound, value)
    store = responses_store.ResponseStore(keeps_images=True)
    for name in "abc":
        reply = ResponseReply(id=name, created_at=0, model="m")
        store.put(reply, [Item(role="user", content=name * 10_000)])
        assert store.history("a", [])[0].content == "a" * 10_000
    assert store.reply("c")
    with pytest.raises(EskerError, match="not stored"):
        store.history("b", [])


def test_the_clients_tool_search_loads_tools_and_keeps_the_prefix(server):
    parameters = {"type": "object", "properties": {"limit": {"type": "integer"}}}
    tools = [{"type": "tool_search", "execution": "client", "parameters": parameters}]
    server.script(call("tool_search", limit=1), call("goals.weather", city="7", days=7))
    first = streamed(server, RESPONSES, asking(RESPONSES, "Hello", tools=tools))[-1].response
    [search] = first.output
    assert (search.type, search.arguments) == ("tool_search_call", {"limit": 1})
    found = {"type": "tool_search_output", "call_id": search.call_id, "tools": [TOOLS[2]]}
    body = asking(RESPONSES, [found], tools=tools, previous_response_id=first.id)
    [made] = whole(server, RESPONSES, body).output
    assert (made.namespace, json.loads(made.arguments)) == ("goals", {"city": "7", "days": 7})
    before, after = server.prompts()[-2:]
    assert after.startswith(before)
    assert '"name": "goals.weather"' in after.removeprefix(before)


def test_history_that_the_model_cannot_use_is_never_refused(server):
    image = {"type": "input_image", "image_url": "data:image/png;base64,AAAA"}
    items = [
        user("Hello"),
        {"type": "reasoning", "summary": [], "content": None, "encrypted_content": "AAAA"},
        {"type": "web_search_call", "id": "w", "status": "completed", "action": {"type": "search"}},
        {"type": "shell_call_output", "call_id": "s", "output": [{"stdout": "", "outcome": {}}]},
        {"type": "a_kind_of_next_year", "role": "critic", "input": [1], "output": 7},
        {"type": "function_call", "call_id": "c", "name": "weather", "arguments": '{"ci'},
        {"type": "function_call_output", "call_id": "c", "output": [image]},
    ]
    whole(server, RESPONSES, asking(RESPONSES, items, 1, tools=[FUNCTION]))
    assert "<tool_response>\n[image omitted" in server.prompts()[-1]


def test_a_cut_reply_is_incomplete_and_has_logprobs(server):
    server.script("z" * 50)
    body = asking(RESPONSES, "Hello", 5, reasoning={"effort": "none"}, top_logprobs=2)
    last = streamed(server, RESPONSES, body)[-1]
    [message] = last.response.output
    assert (last.type, message.status) == ("response.incomplete", "incomplete")
    assert last.response.incomplete_details.reason == "max_output_tokens"
    assert [(e.token, len(e.top_logprobs)) for e in message.content[0].logprobs] == [("z", 2)] * 5
