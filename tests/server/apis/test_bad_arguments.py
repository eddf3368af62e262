"""Where an API gives a call's arguments as a value, bad JSON must not become a shorter call."""

import pytest

from esker.server.apis.messages import MessageWriter
from esker.server.apis.responses_output import ResponseReply
from esker.server.apis.responses_tools import ResponsesTool, offers_of
from esker.server.apis.responses_writer import ResponseWriter
from esker.server.service import Progress
from tests.chat.chat_rig import model, tool

BAD = ['{"input": "rm -r "/tmp/old logs""}', '{"input": "a" "dry": true}', '{"input": ["a" "b"]}']


def written(writer, arguments, name="run", reason="stop"):
    ending = "}\n</tool_call>" if reason == "stop" else ""
    reply = f'<tool_call>\n{{"name": "{name}", "arguments": {arguments}{ending}'
    read = model("json").read(reply, reason, tools=[tool(name)])
    for event in (*read.events, read.ended):
        list(writer.take(event))
    return writer.whole()


def response_writer(**offered):
    offers = {offer.tool.name: offer for offer in offers_of([ResponsesTool(**offered)])}
    return ResponseWriter(ResponseReply(created_at=0, model="m"), offers, Progress(1), lambda _: 0)


@pytest.mark.parametrize("arguments", BAD)
def test_bad_json_is_passed_on_whole(arguments):
    reply = written(MessageWriter("m", Progress(1)), arguments)
    assert (reply.stop_reason, reply.content[0].input) == ("tool_use", {"arguments": arguments})

    [custom] = written(response_writer(type="custom", name="run"), arguments).output
    assert custom.input == arguments

    searching = response_writer(type="tool_search", execution="client")
    [search] = written(searching, arguments, "tool_search").output
    assert search.arguments == {"arguments": arguments}


def test_a_custom_call_that_was_cut_keeps_what_it_has():
    writer = response_writer(type="custom", name="run")
    [custom] = written(writer, '{"input": "one, tw', reason="length").output
    assert (custom.status, custom.input) == ("incomplete", "one, tw")
