"""The dialect of Jinja that chat templates use, fenced in because they come from files."""

import json
import re
import time
from collections.abc import Callable, Mapping
from datetime import datetime
from typing import Any, NoReturn

from jinja2 import TemplateError, nodes, pass_context
from jinja2.exceptions import SecurityError
from jinja2.ext import Extension, loopcontrols
from jinja2.parser import Parser
from jinja2.runtime import Context
from jinja2.sandbox import ImmutableSandboxedEnvironment

from .format import Verbatim

RENDER_SECONDS = 10.0

_DEADLINE = "render deadline"  # not an identifier, so no template can set it
_LARGEST_PRODUCT = 1 << 24
_NOT_ASCII = re.compile("[^\0-~\ud800-\udfff]")


class RefusalError(TemplateError):
    """The template called `raise_exception`."""


def compile_template(source: str) -> Callable[[Mapping[str, Any]], str]:
    sandbox = _Sandbox(trim_blocks=True, lstrip_blocks=True, extensions=[loopcontrols, _Generation])
    sandbox.filters |= {"tojson": _tojson, "in_time": _in_time}
    sandbox.globals |= {"raise_exception": _raise_exception, "strftime_now": _strftime_now}
    tree = sandbox.parse(source)
    for loop in list(tree.find_all(nodes.For)):
        loop.iter = nodes.Filter(loop.iter, "in_time", [], [], None, None, lineno=loop.lineno)
    template = sandbox.from_string(tree.set_environment(sandbox))  # type: ignore[arg-type]
    return lambda values: template.render({**values, _DEADLINE: time.monotonic() + RENDER_SECONDS})


class _Sandbox(ImmutableSandboxedEnvironment):
    intercepted_binops = frozenset(["*", "**"])

    def call(self, context: Context, function: Any, /, *args: Any, **options: Any) -> Any:
        return super().call(context, _in_time(context, function), *args, **options)

    def call_binop(self, context: Context, operator: str, left: Any, right: Any) -> Any:
        if operator == "**":
            size = abs(left) ** float(right)
        else:
            size = _magnitude(left) * _magnitude(right)
        if size > _LARGEST_PRODUCT:
            raise SecurityError(f"the result of {operator} is too large")
        return super().call_binop(context, operator, left, right)


class _Generation(Extension):
    """`{% generation %}` marks the assistant's words for training, and changes no text."""

    tags = {"generation"}  # noqa: RUF012 (the base class declares it)

    def parse(self, parser: Parser) -> list[nodes.Node]:
        next(parser.stream)
        return parser.parse_statements(("name:endgeneration",), drop_needle=True)


def _magnitude(value: Any) -> float:
    return abs(value) if isinstance(value, int | float) else len(value)


@pass_context
def _in_time(context: Context, value: Any) -> Any:
    if time.monotonic() > context[_DEADLINE]:
        raise SecurityError(f"it ran for more than {RENDER_SECONDS:g} seconds")
    return value


def _tojson(
    value: Any,
    ensure_ascii: bool = False,
    indent: int | None = None,
    separators: tuple[str, str] | None = None,
    sort_keys: bool = False,
) -> str:
    """Unlike Jinja's own, it escapes no HTML. Surrogates are disguised text, and must survive."""
    if isinstance(value, Verbatim):
        return value
    text = json.dumps(
        value, ensure_ascii=False, indent=indent, separators=separators, sort_keys=sort_keys
    )
    return _NOT_ASCII.sub(lambda char: json.dumps(char[0])[1:-1], text) if ensure_ascii else text


def _raise_exception(message: str) -> NoReturn:
    raise RefusalError(message)


def _strftime_now(pattern: str) -> str:
    return datetime.now().strftime(pattern)
