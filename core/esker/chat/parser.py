"""A reply's tokens become events."""

from collections.abc import Iterable, Iterator
from typing import Literal

from ..engine.job import TokenLogprobs
from ..formats import Tokenizer
from .calls import CallSplitter, Piece
from .events import CallOpened, Candidate, Ended, EndReason, Event, Logprob, Reasoning, Text
from .format import TOKEN_SIGN, ChatFormat, Tags
from .lookout import Lookout
from .reasoning import GAP, Phase
from .request import Request


class ReplyParser:
    """It only counts, which is all that can be done without a tokenizer."""

    def __init__(self, fills_context: bool) -> None:
        self._at_limit: EndReason = "context" if fills_context else "length"
        self._tokens = 0

    def push(self, token: int, logprobs: TokenLogprobs | None = None) -> list[Event]:
        self._tokens += 1
        return [Text("")]

    def finish(self, reason: Literal["stop", "length"]) -> list[Event]:
        return [Ended("stop" if reason == "stop" else self._at_limit, tokens=self._tokens)]


class TextParser(ReplyParser):
    """Nothing follows `Ended`, which a stop string or an unwanted second call brings early.

    The line breaks around the reasoning's tags belong to the template, and are dropped.
    """

    def __init__(
        self,
        tokenizer: Tokenizer,
        request: Request,
        thinking: bool | None,
        form: ChatFormat | None,
        fills_context: bool,
    ) -> None:
        super().__init__(fills_context)
        form = form if request.may_call else None
        self._tokenizer, self._request = tokenizer, request
        self._stream = tokenizer.stream()
        self._tags = {token: tag for tag, token in tokenizer.tags.items()}
        self._openers = form.opening_tokens(tokenizer.tags) if form else frozenset()
        self._phase = Phase(tokenizer, thinking, self._openers)
        self._splitter = CallSplitter(form, request.tools, Tags(tokenizer.tags)) if form else None
        self._stops = Lookout(request.stop)
        resumes = request.continues and request.messages[-1].reasoning
        self._droppable = len(GAP) if thinking and not resumes else 0
        self._breaks = ""
        self._unplaced: list[Logprob] = []
        """Of tokens that may yet belong to a call."""
        self._calls = 0
        self._ended = False

    def push(self, token: int, logprobs: TokenLogprobs | None = None) -> list[Event]:
        if self._ended:
            return []
        self._tokens += 1
        if token in self._tokenizer.end_tokens or token >= len(self._tokenizer):
            return []
        events: list[Event] = []
        was_reasoning = self._phase.reasoning
        is_border = self._phase.push(token)
        if was_reasoning and not self._phase.reasoning:
            events += self._reasoning(self._stream.flush())
        if is_border:
            self._droppable = len(GAP)
        elif self._phase.reasoning:
            events += self._reasoning(self._past_gap(self._stream.push(token)))
        else:
            events += self._answer(token, logprobs)
        return events

    def finish(self, reason: Literal["stop", "length"]) -> list[Event]:
        if self._ended:
            return []
        rest = self._stream.flush()
        if self._phase.reasoning:
            events: list[Event] = [*self._reasoning(rest)]
        else:
            events = [*self._watch(self._split(rest, last=reason == "stop"))]
            events += self._watch(self._splitter.flush() if self._splitter else ())
        if not self._ended:
            events += self._held_text()
            ended: EndReason = "tool_calls" if self._calls else "stop"
            events.append(self._end(ended if reason == "stop" else self._at_limit))
        return events

    def _past_gap(self, text: str) -> str:
        while self._droppable and text.startswith("\n"):
            self._droppable, text = self._droppable - 1, text[1:]
        if text:
            self._droppable = 0
        return text

    def _reasoning(self, text: str) -> Iterator[Reasoning]:
        text = self._breaks + text
        shown = text.rstrip("\n")
        self._breaks = text[len(shown) :]
        if shown:
            yield Reasoning(shown)

    def _answer(self, token: int, logprobs: TokenLogprobs | None) -> Iterator[Event]:
        text = self._stream.push(token)
        if self._splitter and token in self._tags and (text or token in self._openers):
            tag = self._tags[token]
            text = (text.removesuffix(tag) or self._stream.flush()) + TOKEN_SIGN + tag
        shown = self._past_gap(text)
        is_gap = bool(text) and not shown
        in_call = self._splitter and self._splitter.in_call
        if logprobs and not is_gap and not in_call:
            likeliest = [self._candidate(*each) for each in logprobs.likeliest]
            self._unplaced.append(Logprob(self._candidate(token, logprobs.logprob), likeliest))
        yield from self._watch(self._split(shown, last=False))

    def _candidate(self, token: int, logprob: float) -> Candidate:
        known = token < len(self._tokenizer)
        spelling = self._tokenizer.token_bytes(token) if known else b""
        return Candidate(token, spelling or self._tags.get(token, "").encode(), logprob)

    def _split(self, text: str, last: bool) -> Iterable[Piece]:
        return self._splitter.push(text, last) if self._splitter else [Text(text)]

    def _watch(self, pieces: Iterable[Piece]) -> Iterator[Event]:
        for piece in pieces:
            if self._ended:
                return
            if isinstance(piece, Text):
                yield from self._unplaced
                self._unplaced = []
                clear, stop, _ = self._stops.push(piece.text)
                if clear:
                    yield Text(clear)
                if stop:
                    yield self._end("stop_string", stop)
            elif isinstance(piece, CallOpened):
                self._unplaced = []
                yield from self._held_text()
                unwanted = self._calls and not self._request.parallel_tool_calls
                self._calls += 1
                yield self._end("tool_calls") if unwanted else piece
            else:
                yield piece

    def _held_text(self) -> list[Text]:
        return [Text(held)] if (held := self._stops.flush()) else []

    def _end(self, reason: EndReason, stop: str | None = None) -> Ended:
        self._ended = True
        return Ended(reason, stop, self._tokens, self._phase.reasoning_tokens)
