"""The sampling that Qwen recommends for each family, as keywords of an Architecture."""

from typing import Any

_BRIEF = {"temperature": 0.7, "top_p": 0.8, "top_k": 20}

QWEN3: dict[str, Any] = {
    "sampling": {"temperature": 0.6, "top_p": 0.95, "top_k": 20},
    "non_thinking_sampling": _BRIEF,
}
QWEN35: dict[str, Any] = {
    "sampling": {"temperature": 1.0, "top_p": 0.95, "top_k": 20, "presence_penalty": 1.5},
    "non_thinking_sampling": _BRIEF | {"presence_penalty": 1.5},
}
QWEN4: dict[str, Any] = {
    "sampling": {"temperature": 1.0, "top_p": 0.95, "top_k": 20},
    "non_thinking_sampling": _BRIEF | {"presence_penalty": 1.5},
}
