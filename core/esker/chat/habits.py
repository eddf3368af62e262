"""What a template can do, found by trying it on tiny conversations."""

from collections.abc import Mapping
from functools import cached_property
from typing import Any, get_args

from ..errors import EskerError
from ..formats import Tokenizer
from .request import Effort
from .template import ChatTemplate

_LEVELS: tuple[str, ...] = get_args(Effort)[1:]
_PROBE = "@probe@"
_USER, _ANSWER = {"role": "user", "content": "a"}, {"role": "assistant", "content": "b"}


class Habits:
    def __init__(self, template: ChatTemplate, tokenizer: Tokenizer) -> None:
        self._template, self._tokenizer = template, tokenizer

    @cached_property
    def needs_a_user(self) -> bool:
        return not self._try({"role": "system", "content": _PROBE})

    @cached_property
    def takes_late_instructions(self) -> bool:
        late = self._try(_USER, _ANSWER, {"role": "system", "content": _PROBE}, _USER)
        before = self._try(_USER, _ANSWER, _USER, add_generation_prompt=False)
        return _PROBE in late and late.startswith(before.rpartition(self.user_header or "\0")[0])

    @cached_property
    def user_header(self) -> str:
        """What comes before a user's words, from the tag that opens every turn. May be empty."""
        before = self._try(_USER, _ANSWER, {"role": "user", "content": _PROBE}).partition(_PROBE)[0]
        up_to_role = before[: max(0, before.rfind("user"))]
        tags = self._tokenizer.controls.pattern.findall(up_to_role)
        opens_turn = tags and up_to_role.endswith(tags[-1])
        return before[len(up_to_role) - len(tags[-1]) :] if opens_turn else ""

    @property
    def turn_opener(self) -> str:
        return self.user_header.rpartition("user")[0]

    def forgets_reasoning(self, switches: Mapping[str, Any]) -> bool:
        """Whether a user's next message takes earlier reasoning out of the prompt."""
        return _PROBE not in self._try(
            _USER, {**_ANSWER, "reasoning_content": _PROBE}, _USER, **switches
        )

    def nearest_level(self, effort: str) -> str | None:
        """Of two as near, the higher. None if the template has no levels."""
        wanted = _LEVELS.index(effort)
        return min(
            reversed(self._levels),
            key=lambda level: abs(_LEVELS.index(level) - wanted),
            default=None,
        )

    @cached_property
    def _levels(self) -> list[str]:
        mentions = self._template.mentions
        if not mentions("reasoning_effort"):
            return []
        taken = [level for level in _LEVELS if self._try(_USER, reasoning_effort=level)]
        if len(taken) < len(_LEVELS):
            return taken
        named = [level for level in taken if mentions(f"'{level}'") or mentions(f'"{level}"')]
        return [level for level in taken if level in {*named, "low", "medium", "high"}]

    def _try(self, *messages: Mapping[str, str], **variables: Any) -> str:
        try:
            return self._template.render({**variables, "messages": list(messages)})
        except EskerError:
            return ""
