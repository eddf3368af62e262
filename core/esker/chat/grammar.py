"""The one grammar that a request's schema, GBNF and tools come to."""

import json
from collections.abc import Sequence
from dataclasses import replace

from ..formats import Tokenizer
from ..formats.tokenizer import well_formed
from .format import ChatFormat, Tags, json_term
from .gbnf import gbnf_as_lark
from .limits import check_enforced_size
from .matcher import GrammarError
from .request import Request, Tool
from .trial import try_grammar


def checked_grammar(request: Request, form: ChatFormat | None, tokenizer: Tokenizer) -> str | None:
    """None if the reply is free. Calls are possible only with a `form`.

    A tool that must be called is held to its schema where that can be done, even if not strict.
    """
    tools = [tool for tool in request.tools if request.named_tool in (None, tool.name) and form]
    if request.must_call and not all(tool.strict for tool in tools):
        try:
            return _checked(request, form, [replace(t, strict=True) for t in tools], tokenizer)
        except GrammarError:
            pass
    shaped = request.json_schema is not None or request.gbnf is not None
    if shaped or request.must_call or any(tool.strict for tool in tools):
        return _checked(request, form, tools, tokenizer)
    return None


def _checked(
    request: Request, form: ChatFormat | None, tools: Sequence[Tool], tokenizer: Tokenizer
) -> str:
    if not tokenizer.end_tokens:
        raise GrammarError("the model has no token that ends a reply")
    try:
        check_enforced_size([tool.parameters for tool in tools if tool.strict])
        parts = _parts(request, form, tools, Tags(tokenizer.tags))
        named = [{"name": name, "lark_grammar": well_formed(lark)} for name, lark in parts.items()]
    except (ValueError, RecursionError) as error:
        raise GrammarError(error) from error
    grammar = json.dumps({"grammars": named})
    try_grammar(grammar, tokenizer.tags.values())
    return grammar


def _parts(
    request: Request, form: ChatFormat | None, tools: Sequence[Tool], tags: Tags
) -> dict[str, str]:
    """By name, the whole first. Each has rule names of its own."""
    answer = None if request.must_call else _answer(request)
    if form is None:
        return {"answer": answer or ""}
    openers = [*map(tags.in_grammar, form.openers)]
    several = request.parallel_tool_calls and request.named_tool is None
    calls = {"calls": "start: calls\n" + form.grammar(tools, tags, several)}
    if request.must_call:
        return {"reply": f"start: {openers[0]} @calls", **calls}
    if answer:
        either = f"start: ({' | '.join(openers)}) @calls | @answer"
        return {"reply": either, **calls, "answer": answer}
    return {"reply": _text_then_calls(form.openers, tags), **calls}


def _text_then_calls(openers: Sequence[str], tags: Tags) -> str:
    leads = [f"TEXT {tags.in_grammar(opener)}" for opener in openers if opener in tags.ids]
    rules = ["TEXT: /(?s:.*)/"]
    if spelled := [tags.in_grammar(opener) for opener in openers if opener not in tags.ids]:
        leads.append("spelled")
        rules.append(f"spelled[lazy]: TEXT ({' | '.join(spelled)})")
    return "\n".join([f"start: TEXT | ({' | '.join(leads)}) @calls", *rules])


def _answer(request: Request) -> str | None:
    if request.json_schema is not None:
        return "start: " + json_term(request.json_schema)
    return None if request.gbnf is None else gbnf_as_lark(request.gbnf)
