"""The one way from a request to an order for the engine, and to the parser of its reply."""

from dataclasses import replace
from functools import cached_property

from ..chat.intake import ImageIntake
from ..chat.limits import check_request
from ..chat.order import Order
from ..chat.parser import ReplyParser, TextParser
from ..chat.prompt import Prompt, PromptWriter
from ..chat.request import Request
from ..chat.rules import rules_for
from ..engine.sampling import Sampling
from ..errors import ContextLengthError, EskerError
from ..formats import ModelFile, Tokenizer
from ..hooks.registry import chat_formats
from .recommended import RecommendedSampling
from .token_ids import check_ids


class Prompter:
    """It needs only the file's header. Threads may share it.

    Without a tokenizer, it takes prompts of token ids, and their replies have no text.
    Without an intake, images become placeholders.
    """

    def __init__(
        self, file: ModelFile, tokenizer: Tokenizer | None, intake: ImageIntake | None = None
    ) -> None:
        self._file, self._tokenizer_if_any, self._intake = file, tokenizer, intake
        embedding = file.weights.get("token_embd.weight")
        self._vocabulary = embedding.shape[0] if embedding else len(self._tokenizer)

    def prompt_ids(self, request: Request) -> list[int]:
        return self._prompt(request).tokens

    def prepare(self, request: Request, context: int) -> tuple[Order, ReplyParser]:
        prompt = self._prompt(request)
        if len(prompt.tokens) > context:
            raise ContextLengthError(len(prompt.tokens), context)
        room = context - len(prompt.tokens) + 1  # the last token is never read back
        limit = min(request.max_tokens or room, room)
        fills_context = limit != request.max_tokens
        if self._tokenizer_if_any is None and not _is_about_text(request):
            rules, end_tokens, parser = None, frozenset[int](), ReplyParser(fills_context)
        else:
            tokenizer, form = self._tokenizer, self._writer.format if request.tools else None
            rules = rules_for(request, prompt, form, tokenizer, limit)
            end_tokens = frozenset() if request.ignore_end else tokenizer.end_tokens
            parser = TextParser(tokenizer, request, prompt.thinking, form, fills_context)
        order = Order(
            tokens=prompt.tokens,
            max_tokens=limit,
            sampling=self._sampling(request, prompt),
            end_tokens=end_tokens,
            top_logprobs=request.top_logprobs,
            marks=prompt.marks,
            lasting=prompt.lasting,
            rules=rules,
            images=prompt.images,
        )
        return order, parser

    def template_mentions(self, word: str) -> bool:
        return self._writer.template.mentions(word)

    @cached_property
    def _tokenizer(self) -> Tokenizer:
        """Where there is none, trying again says why."""
        return self._tokenizer_if_any or Tokenizer.from_file(self._file)

    @cached_property
    def _writer(self) -> PromptWriter:
        return PromptWriter(self._file, self._tokenizer, chat_formats())

    @cached_property
    def _recommended(self) -> RecommendedSampling:
        return RecommendedSampling(self._file)

    def _prompt(self, request: Request) -> Prompt:
        check_request(request)
        if request.prompt is None:
            prompt = self._written(request)
        elif isinstance(request.prompt, str):
            special = request.prompt_has_controls
            prompt = Prompt(self._tokenizer.encode(request.prompt, special=special, add_bos=True))
        else:
            prompt = Prompt(list(request.prompt))
        check_ids(prompt.tokens, self._vocabulary)
        return prompt

    def _written(self, request: Request) -> Prompt:
        if self._intake:
            messages, images = self._intake.take(request.messages)
        else:
            messages, images = [replace(each, pieces=()) for each in request.messages], []
        return self._writer.write(replace(request, messages=messages), images)

    def _sampling(self, request: Request, prompt: Prompt) -> Sampling:
        if unknown := request.sampling.keys() - vars(Sampling()):
            known = ", ".join(vars(Sampling()))
            raise EskerError(f"{min(unknown)!r} is no sampling option. Choose from {known}.")
        sampling = Sampling(
            **{**self._recommended.for_reply(prompt.will_think), **request.sampling}
        )
        sampling.check_tokens(self._vocabulary)
        return sampling


def _is_about_text(request: Request) -> bool:
    asked = (request.json_schema, request.gbnf, request.top_logprobs)
    return any(request.stop) or any(each is not None for each in asked)
