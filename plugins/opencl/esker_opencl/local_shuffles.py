"""Hands local memory to the functions that shuffle, for drivers that promise no warps.

OpenCL C lets only a kernel declare local memory. So each kernel that shuffles gets an array,
`exchange`, and each function between it and SHUFFLE_XOR takes that as its first argument.
"""

import re
from collections.abc import Iterable

_DEFINITION = re.compile(r"^(?:DEV [^(]*?(\w+)\(|KERNEL\((\w+),|#define (\w+))", re.MULTILINE)
_KERNEL_HEAD = re.compile(r"KERNEL\(\w+,\s*([^,]+),[^{]*\{")


def with_exchange(texts: Iterable[str]) -> list[str]:
    """The files of one build, changed in no line's number."""
    files = [_definitions(text) for text in texts]
    definitions = [each for file in files for each in file]
    shuffling, functions = {"SHUFFLE_XOR"}, {"SHUFFLE_XOR"}
    while True:
        users = [head for head, text in definitions if head and _uses(text, shuffling)]
        names = {head[1] or head[3] for head in users if not head[2]}
        if names <= shuffling:
            break
        shuffling |= names
        functions |= {head[1] for head in users if head[1]}
    call = re.compile(rf"\b({'|'.join(sorted(functions))})\(")

    def changed(head: re.Match[str] | None, text: str) -> str:
        if not head or not _uses(text, shuffling):
            return text
        if head[1]:
            body = call.sub(r"\1(exchange, ", text[len(head[0]) :])
            return f"{head[0]}LOCAL float* exchange, {body}"
        if head[2]:
            text = _KERNEL_HEAD.sub(r"\g<0> SHARED(float, exchange, \1);", text, count=1)
            return head[0] + call.sub(r"\1(exchange, ", text[len(head[0]) :])
        return call.sub(r"\1(exchange, ", text)

    return ["".join(changed(*definition) for definition in file) for file in files]


def _definitions(text: str) -> list[tuple[re.Match[str] | None, str]]:
    """Cut before each function, kernel and macro, with comments left out."""
    text = re.sub(r"//.*", "", text)
    heads = [None, *_DEFINITION.finditer(text)]
    cuts = [head.start() if head else 0 for head in heads]
    ends = [*cuts[1:], len(text)]
    return [(head, text[cut:end]) for head, cut, end in zip(heads, cuts, ends, strict=True)]


def _uses(text: str, names: set[str]) -> bool:
    return not names.isdisjoint(re.findall(r"\w+", text))
