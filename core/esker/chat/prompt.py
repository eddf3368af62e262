"""A conversation becomes the prompt that the model was trained on."""

import itertools
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from datetime import datetime
from typing import Any

from ..engine.images import Image, PlacedImages, place_images
from ..errors import EskerError
from ..formats import ModelFile, Tokenizer
from .conversation import template_messages, template_tool, with_reasoning_apart
from .disguise import CUT, INSTRUCTION
from .format import ChatFormat, format_of
from .habits import Habits
from .reasoning import CLOSE, OPEN, thinking_after
from .recent import Recent
from .request import Request, Tool
from .template import ChatTemplate

_DATED_CONVERSATIONS = 4096
_IMAGE_TAGS = ("<|vision_start|>", "<|image_pad|>", "<|vision_end|>")


@dataclass(frozen=True)
class Prompt:
    tokens: list[int]
    marks: tuple[int, ...] = ()
    """Positions that a later prompt is likely to share everything before."""
    thinking: bool | None = False
    """Whether the reply begins inside reasoning. None leaves the model to open it."""
    will_think: bool | None = True
    """Which recommended sampling applies. None is for a model that never thinks."""
    lasting: int | None = None
    """The mark at which the user's next turn will part from it, since reasoning is then dropped."""
    images: PlacedImages = ()


class PromptWriter:
    def __init__(
        self, model: ModelFile, tokenizer: Tokenizer, formats: Iterable[ChatFormat]
    ) -> None:
        self.template = ChatTemplate(model, tokenizer)
        self.format = format_of(self.template.source, formats)
        self._tokenizer = tokenizer
        self._habits = Habits(self.template, tokenizer)
        self._beginnings = Recent[datetime](_DATED_CONVERSATIONS, lambda _: 1)

    def write(self, request: Request, images: Sequence[Image] = ()) -> Prompt:
        """`images` has one for each source among the messages' pieces."""
        switches = self.template.hide(self._switches(request))
        variables = {**self._clock(request), **switches, **self._conversation(request)}
        continued = self._continued_field(request, variables["messages"])
        if continued:
            variables["messages"][-1][continued] += CUT
            variables["add_generation_prompt"] = False
        text = self._restore_instructions(self.template.render(variables))
        if continued and CUT not in text:
            raise EskerError(
                "The model's chat template leaves out the message to continue. Give it some text."
            )
        tokens, placed = self._place(self.template.tokens(text.partition(CUT)[0]), images)
        thinking = continued != "content" if continued else thinking_after(tokens, self._tokenizer)
        will_think = thinking
        if thinking is None and self.template.mentions("enable_thinking"):
            will_think = switches.get("enable_thinking") is not False
        marks, lasting = self._marks(tokens, switches)
        return Prompt(tokens, marks, thinking, will_think, lasting, placed)

    def _place(self, tokens: list[int], images: Sequence[Image]) -> tuple[list[int], PlacedImages]:
        if not images:
            return tokens, ()
        if not all(tag in self._tokenizer.tags for tag in _IMAGE_TAGS):
            raise EskerError("The model has no tokens for images. Start it with --mmproj none.")
        image_token = self._tokenizer.tags[_IMAGE_TAGS[1]]
        if tokens.count(image_token) != len(images):
            raise EskerError(
                "The model's chat template leaves out or repeats a message with an image."
                " Put the image in a user's message."
            )
        return place_images(tokens, image_token, images)

    def _switches(self, request: Request) -> dict[str, Any]:
        switches: dict[str, Any] = {}
        if request.effort == "none" or request.thinking_budget == 0:
            switches["enable_thinking"] = False
        elif request.effort or request.thinking_budget:
            switches["enable_thinking"] = True
            if request.effort and (level := self._habits.nearest_level(request.effort)):
                switches["reasoning_effort"] = level
        return {**switches, **request.template_variables}

    def _clock(self, request: Request) -> dict[str, Any]:
        """A conversation keeps the date that it began on, or midnight would spoil its prefix."""
        if not self.template.mentions("strftime_now"):
            return {}
        opening = list(itertools.takewhile(lambda m: m.role != "assistant", request.messages))
        began = self._beginnings.get(
            repr(template_messages(opening)),
            lambda _: datetime.now(),
            afresh=len(opening) == len(request.messages),
        )
        return {"strftime_now": began.strftime}

    def _conversation(self, request: Request) -> dict[str, Any]:
        if request.tools and not self.format:
            raise EskerError(
                "No chat format knows how this model calls tools."
                " Leave the tools out, or install a plugin for its template."
            )
        given = request.messages
        if self.template.mentions(CLOSE):
            given = [*map(with_reasoning_apart, given)]
        messages = template_messages(given)
        if all(each["role"] != "user" for each in messages) and self._habits.needs_a_user:
            messages.insert(messages[0]["role"] == "system", {"role": "user", "content": ""})
        tools = [template_tool(tool) for tool in self._tools_shown(request)] or None
        variables = self.template.hide({"messages": messages, "tools": tools})
        for message in variables["messages"]:
            if isinstance(message["content"], list):  # only now, so that the tags are not hidden
                message["content"] = "".join(_IMAGE_TAGS).join(message["content"])
        for message in variables["messages"][1:]:
            if message["role"] == "system" and not self._habits.takes_late_instructions:
                self._smuggle(message)
        if self.format:
            self.format.adapt(variables)
        return variables

    def _tools_shown(self, request: Request) -> Sequence[Tool]:
        """Forbidden ones stay, to keep the prefix, if the tokens that call them can be banned."""
        openers = self.format.openers if self.format else ()
        can_ban = all(opener in self._tokenizer.tags for opener in openers)
        return [tool for tool in request.tools if tool.listed and (request.may_call or can_ban)]

    def _smuggle(self, instruction: dict[str, Any]) -> None:
        """As a user's, it would make the template drop the reasoning before it."""
        if self._habits.user_header:
            instruction.update(role="assistant", content=INSTRUCTION + instruction["content"])
        else:
            instruction.update(role="user")

    def _restore_instructions(self, text: str) -> str:
        *befores, rest = text.split(INSTRUCTION)
        if not befores:
            return text
        opener, header = self._habits.turn_opener, self._habits.user_header
        header = opener + header.removeprefix(opener).replace("user", "system")
        return "".join(before.rpartition(opener)[0] + header for before in befores) + rest

    @staticmethod
    def _continued_field(request: Request, messages: list[dict[str, Any]]) -> str | None:
        """An empty message is no beginning, and is taken away."""
        if not request.continues:
            return None
        if request.messages[-1].content:  # even if that is only reasoning, which it has closed
            return "content"
        if messages[-1].get("reasoning_content"):
            return "reasoning_content"
        messages.pop()
        return None

    def _marks(
        self, tokens: Sequence[int], switches: Mapping[str, Any]
    ) -> tuple[tuple[int, ...], int | None]:
        """The starts of turns: the first user's, the last message, the reply, and the first with
        reasoning that a later prompt will lack. That one is also given alone."""
        opener = self._tokenizer.tags.get(self._habits.turn_opener)
        turns = [position for position, token in enumerate(tokens) if token == opener]
        decode = self._tokenizer.decode
        users = (at for at in turns if decode(tokens[at + 1 : at + 5]).startswith("user"))
        marks = {next(users, 0), *turns[-2:]}
        think, lasting = self._tokenizer.tags.get(OPEN), None
        if think in tokens and self._habits.forgets_reasoning(switches):
            first = tokens.index(think)
            marks.add(lasting := max((at for at in turns if at < first), default=first))
        return tuple(sorted(marks - {0})), lasting
