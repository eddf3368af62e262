"""Messages as the Python API takes them, in OpenAI's shape."""

import json
from collections.abc import Mapping, Sequence
from typing import Any

from ..errors import EskerError
from .request import Message, ToolCall

_SHAPE = 'Write each as {"role": "user", "content": "text"}.'


def read_messages(messages: object) -> list[Message]:
    if isinstance(messages, str | bytes) or not isinstance(messages, Sequence) or not messages:
        raise EskerError(f"The messages must be a list of one or more. {_SHAPE}")
    return [_read(message, number) for number, message in enumerate(messages, 1)]


def _read(message: object, number: int) -> Message:
    if not isinstance(message, Mapping):
        raise EskerError(f"Message {number} is a {type(message).__name__}. {_SHAPE}")
    if not isinstance(message.get("role"), str) or not message["role"]:
        raise EskerError(f"Message {number} has no role. {_SHAPE}")
    if not isinstance(message.get("content"), str):
        raise EskerError(f"The content of message {number} is not a string. {_SHAPE}")
    try:
        calls = [_call(call) for call in message.get("tool_calls") or ()]
    except (AttributeError, KeyError, TypeError, ValueError):
        raise EskerError(
            f"The tool calls of message {number} cannot be read."
            ' Write each as {"function": {"name": "f", "arguments": {}}}.'
        ) from None
    reasoning, answers = (str(message.get(k) or "") for k in ("reasoning_content", "tool_call_id"))
    return Message(message["role"], message["content"], reasoning, calls, answers)


def _call(call: Mapping[str, Any]) -> ToolCall:
    function = call.get("function", call)
    arguments = function.get("arguments", {})
    text = arguments if isinstance(arguments, str) else json.dumps(arguments)
    return ToolCall(str(call.get("id", "")), str(function["name"]), text)
