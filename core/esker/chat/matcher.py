"""llguidance, which says what a grammar allows next."""

import threading
from typing import TYPE_CHECKING
from weakref import WeakKeyDictionary, proxy

import numpy as np
from numpy.typing import NDArray

from ..errors import EskerError
from ..formats import Tokenizer
from .template import line

if TYPE_CHECKING:
    from llguidance import LLTokenizer

# Counts of work, not of time, so a grammar is taken or refused alike on every machine.
_LIMITS = {
    "initial_lexer_fuel": 4_000_000,
    "max_grammar_size": 200_000,
    "step_lexer_fuel": 1_000_000,
    "step_max_items": 200_000,
    "max_items_in_row": 4_000,
    "max_lexer_states": 100_000,
}

_vocabularies: "WeakKeyDictionary[Tokenizer, LLTokenizer]" = WeakKeyDictionary()
_building = threading.Lock()


class GrammarError(EskerError):
    def __init__(self, cause: object) -> None:
        super().__init__(cause)

    def __str__(self) -> str:
        return (
            f"The schema or grammar cannot be enforced ({line(self.args[0])})."
            " Correct or simplify it."
        )


class Matcher:
    def __init__(self, tokenizer: Tokenizer, grammar: str) -> None:
        from llguidance import LLMatcher, LLParserLimits

        limits = LLParserLimits(**_LIMITS, precompute_large_lexemes=True, verbose_errors=False)
        self._matcher = LLMatcher(_vocabulary(tokenizer), grammar, log_level=0, limits=limits)
        self._end_tokens = tokenizer.end_tokens
        self._check()

    def mask(self) -> NDArray[np.uint32]:
        mask = np.frombuffer(self._matcher.compute_bitmask(), np.uint32)
        self._check()
        return mask

    def accept(self, token: int) -> None:
        if token in self._end_tokens and self._matcher.is_accepting():
            return
        self._matcher.consume_token(token)
        self._check()

    def _check(self) -> None:
        if self._matcher.is_error():
            raise GrammarError(self._matcher.get_error())


class _Vocabulary:
    """What llguidance asks of a tokenizer. Tags are special, so no text in a grammar takes one."""

    bos_token_id = None

    def __init__(self, tokenizer: Tokenizer) -> None:
        self.tokens = [*map(tokenizer.token_bytes, range(len(tokenizer)))]
        for tag, token in tokenizer.tags.items():
            self.tokens[token] = b"\xff" + tag.encode()
        self.eos_token_id = min(tokenizer.end_tokens)
        self._tokenizer = proxy(tokenizer)  # or its entry in the cache would keep it alive

    def __call__(self, text: bytes) -> list[int]:
        return list(self._tokenizer.encode_without_tags(text.decode()))


def _vocabulary(tokenizer: Tokenizer) -> "LLTokenizer":
    from llguidance import LLTokenizer, TokenizerWrapper

    if not tokenizer.end_tokens:
        raise GrammarError("the model has no token that ends a reply")
    with _building:
        if tokenizer not in _vocabularies:
            wrapper = TokenizerWrapper(_Vocabulary(tokenizer))
            _vocabularies[tokenizer] = LLTokenizer(wrapper, eos_token=sorted(tokenizer.end_tokens))
        return _vocabularies[tokenizer]
