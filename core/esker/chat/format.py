"""How a family of models writes tool calls."""

import json
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Protocol

from .events import CallArguments, CallOpened
from .request import Tool

TOKEN_SIGN = "\udfff"
"""Comes before a tag's text where the model wrote its token. No decoded text holds it."""


class Verbatim(str):
    """JSON text, which a template's `tojson` leaves as it is."""


@dataclass(frozen=True)
class Tags:
    """Where the vocabulary has a token for a tag, the same letters spelled out are only text."""

    ids: Mapping[str, int]

    def in_reply(self, tag: str) -> str:
        return TOKEN_SIGN + tag if tag in self.ids else tag

    def in_grammar(self, tag: str) -> str:
        return f"<[{self.ids[tag]}]>" if tag in self.ids else json.dumps(tag, ensure_ascii=False)


class CallReader(Protocol):
    """Reads what follows one opener, and numbers its calls from 0."""

    @property
    def rest(self) -> str | None:
        """None while it reads. Once the calls are over, or are none, the text that it has left."""

    def push(self, text: str, last: bool) -> Iterable[CallOpened | CallArguments]:
        """`last` says that the model has ended its turn, so the reader must end too."""


@dataclass(frozen=True, kw_only=True)
class ChatFormat:
    name: str
    signs: Sequence[str]
    """A template that holds all of these has this format. Of several, the most signs win."""
    openers: Sequence[str]
    """The tags that begin a call. A call that is required begins with the first."""
    reader: Callable[[Sequence[Tool], Tags], CallReader]
    grammar: Callable[[Sequence[Tool], Tags, bool], str]
    """Rules in llguidance's Lark, where `calls` is all that follows a reply's first opener.

    The flag allows several calls. A tool that is not strict takes any arguments. A ValueError
    says why a schema cannot be enforced.
    """
    adapt: Callable[[dict[str, Any]], None]
    """Changes the template's variables, such as `messages` and `tools`, to what it expects.

    They come in OpenAI's shape. A call's `arguments` are an object, and its `written` is their
    JSON text as the model probably spelled it. Tags that this adds become tokens.
    """

    def opening_tokens(self, tags: Mapping[str, int]) -> frozenset[int]:
        return frozenset(tags[opener] for opener in self.openers if opener in tags)


def json_term(schema: Mapping[str, Any]) -> str:
    """Lark for JSON of that schema. It is spaced as templates space it, so that it comes back as
    the same tokens, and no model can pad it for ever."""
    spacing = {"item_separator": ", ", "key_separator": ": ", "whitespace_flexible": False}
    return "%json " + json.dumps({**schema, "x-guidance": spacing}, allow_nan=False)


def format_of(template: str, known: Iterable[ChatFormat]) -> ChatFormat | None:
    fitting = [each for each in known if all(sign in template for sign in each.signs)]
    return max(fitting, key=lambda each: len(each.signs), default=None)
