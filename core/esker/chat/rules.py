"""What a request needs enforced while its reply is decoded."""

from ..errors import EskerError
from ..formats import Tokenizer
from .format import ChatFormat
from .grammar import checked_grammar
from .guide import Rules
from .prompt import Prompt
from .request import Request

MOST_ANSWER_ROOM = 2048


def rules_for(
    request: Request, prompt: Prompt, form: ChatFormat | None, tokenizer: Tokenizer, limit: int
) -> Rules | None:
    """`limit` is the most tokens that the reply can have."""
    grammar = checked_grammar(request, form if request.may_call else None, tokenizer)
    if grammar and request.ignore_end:
        raise EskerError(
            "A schema or grammar ends the reply, so its end cannot be ignored. Drop one."
        )
    openers = form.opening_tokens(tokenizer.tags) if form else frozenset()
    budget = _budget(request, prompt, limit)
    if budget is None and grammar:
        budget = 0
    if budget is None and (request.may_call or not openers):
        return None
    return Rules(
        thinking=prompt.thinking,
        budget=budget,
        grammar=grammar,
        openers=openers,
        may_call=request.may_call,
    )


def _budget(request: Request, prompt: Prompt, limit: int) -> int | None:
    """Half of the reply is kept for the answer, up to a point."""
    if prompt.thinking is False:
        return None
    asked = 0 if request.effort == "none" else request.thinking_budget
    if asked is None and not prompt.will_think:
        return None
    affordable = limit - min(limit // 2, MOST_ANSWER_ROOM)
    return affordable if asked is None else min(asked, affordable)
