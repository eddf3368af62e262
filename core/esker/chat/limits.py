"""The mistakes that a request can hold, whatever the model."""

import json
import math
import re
from collections.abc import Mapping

from ..engine.sampling import check_number
from ..errors import EskerError
from ..formats.model_file import quoted
from .request import Request

MAX_DEPTH = 64
MAX_SCHEMA_CHARACTERS = 256 << 10
MAX_GBNF_CHARACTERS = 64 << 10
MAX_TOOLS = 512
MAX_STOPS = 64
MAX_STOP_CHARACTERS = 1024
MAX_TOP_LOGPROBS = 20

_TOOL_NAME = re.compile(r'[^\s<>"\\\0-\x1f\ud800-\udfff]{1,256}')
_OWN_VARIABLES = {"messages", "tools", "add_generation_prompt"}


def too_deep(value: object) -> bool:
    level = [value]
    for _ in range(MAX_DEPTH + 1):
        nests = [each for each in level if isinstance(each, Mapping | list | tuple)]
        if not nests:
            return False
        level = [
            v for each in nests for v in (each.values() if isinstance(each, Mapping) else each)
        ]
    return True


def check_enforced_size(schemas: object) -> None:
    if len(json.dumps(schemas, ensure_ascii=False)) > MAX_SCHEMA_CHARACTERS:
        raise ValueError(
            f"together, the tools' schemas have over {MAX_SCHEMA_CHARACTERS} characters"
        )


def check_request(request: Request) -> None:
    for name, low, high in (
        ("max_tokens", 1, math.inf),
        ("thinking_budget", 0, math.inf),
        ("top_logprobs", 0, MAX_TOP_LOGPROBS),
    ):
        if (value := getattr(request, name)) is not None:
            check_number(name, value, low, high, whole=True)
    if len(request.stop) > MAX_STOPS or any(len(s) > MAX_STOP_CHARACTERS for s in request.stop):
        raise EskerError(
            "The stop strings are too many or too long."
            f" Give at most {MAX_STOPS}, of up to {MAX_STOP_CHARACTERS} characters."
        )
    _check_messages(request)
    _check_tools(request)
    _check_answer_shape(request)


def _check_messages(request: Request) -> None:
    if request.prompt is not None:
        if request.messages or request.tools:
            raise EskerError("A plain prompt takes no messages or tools. Give one or the other.")
    elif not request.messages:
        raise EskerError("There are no messages. Give one or more.")
    elif request.continues and (
        request.messages[-1].role != "assistant" or request.messages[-1].tool_calls
    ):
        raise EskerError(
            "Only an assistant's message without tool calls can be continued."
            " End with one, or with the tools' results."
        )
    if own := _OWN_VARIABLES & request.template_variables.keys():
        raise EskerError(f"The template's {min(own)} comes from the request. Leave it out.")
    _check_depth("A template variable", request.template_variables)


def _check_tools(request: Request) -> None:
    if len(request.tools) > MAX_TOOLS:
        raise EskerError(f"There are {len(request.tools)} tools. Give at most {MAX_TOOLS}.")
    names = set()
    for tool in request.tools:
        if not _TOOL_NAME.fullmatch(tool.name):
            raise EskerError(
                f"{quoted(tool.name)} cannot name a tool."
                " Give 1 to 256 characters without spaces, quotes or angle brackets."
            )
        if tool.name in names:
            raise EskerError(f"Two tools are called {quoted(tool.name)}. Rename one.")
        names.add(tool.name)
        _check_schema(f"The schema of the tool {quoted(tool.name)}", tool.parameters)
    if request.named_tool is not None and request.named_tool not in names:
        raise EskerError(f"No tool is called {quoted(request.named_tool)}. Name one of the tools.")
    if request.tool_choice == "required" and not names:
        raise EskerError("A tool call is required, but there are no tools. Give some.")


def _check_answer_shape(request: Request) -> None:
    if request.json_schema is not None:
        if request.gbnf is not None:
            raise EskerError("There is both a JSON schema and a grammar. Give one of them.")
        _check_schema("The JSON schema", request.json_schema)
    elif request.gbnf is None:
        return
    elif len(request.gbnf) > MAX_GBNF_CHARACTERS:
        raise EskerError(
            f"The grammar has {len(request.gbnf)} characters. Give at most {MAX_GBNF_CHARACTERS}."
        )
    if request.continues:
        raise EskerError(
            "A schema or grammar applies to a whole answer. Leave out the assistant's last message."
        )


def _check_schema(what: str, schema: object) -> None:
    _check_depth(what, schema)
    if (size := len(json.dumps(schema, ensure_ascii=False))) > MAX_SCHEMA_CHARACTERS:
        raise EskerError(f"{what} has {size} characters. Give at most {MAX_SCHEMA_CHARACTERS}.")


def _check_depth(what: str, value: object) -> None:
    if too_deep(value):
        raise EskerError(f"{what} nests more than {MAX_DEPTH} levels deep. Flatten it.")
