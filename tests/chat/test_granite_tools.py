"""The real Granite calls a tool, reads its result, and keeps to a schema."""

import json

import jsonschema
import pytest

from esker.api.prompting import Prompter
from esker.chat.request import Message, Request, Tool, ToolCall
from esker.formats import read_gguf
from tests.api.rig import start
from tests.chat.chat_rig import Read

CITY = {"type": "object", "properties": {"city": {"type": "string"}}, "required": ["city"]}
TOOLS = [Tool("get_weather", "Get the current weather in a city", CITY)]


@pytest.fixture(scope="module")
def ask(granite):
    runtime = start(read_gguf(granite), context=1024)
    prompter = Prompter(runtime.file, runtime.tokenizer)

    def ask(*messages, **fields):
        request = Request(messages=messages, max_tokens=60, sampling={"temperature": 0}, **fields)
        order, parser = prompter.prepare(request, 1024)
        runtime.submit(job := order.job(runtime.tokenizer))
        while not job.finish_reason:
            runtime.advance()
        events = [event for token in job.reply for event in parser.push(token)]
        return Read(events + parser.finish(job.finish_reason)), job

    yield ask
    runtime.close()


@pytest.mark.parametrize("choice", ["auto", "required"])
def test_a_round_trip_reads_only_the_results(ask, choice):
    question = Message("user", "What is the weather in Paris?")
    read, first = ask(question, tools=TOOLS, tool_choice=choice)
    assert read.calls == [("get_weather", {"city": "Paris"})]
    calls = Message("assistant", tool_calls=[ToolCall("", *call) for call in read.written])
    answer, second = ask(question, calls, Message("tool", '{"celsius": 17}'), tools=TOOLS)
    assert "17" in answer.text
    # Left to itself, the model sometimes puts the name first, which no client sends back.
    assert second.cached >= (first.prompt_length if choice == "auto" else len(first.tokens) - 1)


def test_an_answer_keeps_to_its_schema(ask):
    schema = {**CITY, "additionalProperties": False}
    read, _ = ask(Message("user", "What is the capital of France?"), json_schema=schema)
    jsonschema.validate(answer := json.loads(read.text), schema)
    assert "Paris" in answer["city"]
