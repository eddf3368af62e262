"""How the files of one model are named.

A part is a GGUF file of its own, as llama-gguf-split writes. A piece is bytes cut from one.
"""

import re

_PART = re.compile(r"(.*)-(\d{5})-of-(\d{5})\.gguf", re.DOTALL | re.ASCII)
_PIECE = re.compile(r"(.*\.gguf)\.part(\d{1,3})of(\d{1,3})", re.DOTALL | re.ASCII)
_NUMBER = re.compile(r"(\d+)")


def usual_name(name: str) -> bool:
    return bool(_PART.fullmatch(name))


def is_byte_piece(name: str) -> bool:
    return bool(_PIECE.fullmatch(name))


def whole_name(name: str) -> str:
    """What the model would be called in one file."""
    if part := _PART.fullmatch(name):
        return f"{part[1]}.gguf"
    return piece[1] if (piece := _PIECE.fullmatch(name)) else name


def part_names(name: str) -> list[str]:
    """All the parts or pieces that go with this one, in order."""
    if part := _PART.fullmatch(name):
        return [f"{part[1]}-{n:05}-of-{part[3]}.gguf" for n in range(1, int(part[3]) + 1)] or [name]
    if piece := _PIECE.fullmatch(name):
        digits = len(piece[2]) if piece[2][0] == "0" else 1
        numbers = range(1, int(piece[3]) + 1)
        return [f"{piece[1]}.part{n:0{digits}}of{piece[3]}" for n in numbers] or [name]
    return [name]


def differ_in_one_number(name: str, other: str) -> bool:
    ours, theirs = _NUMBER.split(name), _NUMBER.split(other)
    if ours[::2] != theirs[::2]:
        return False
    return sum(a != b for a, b in zip(ours, theirs, strict=True)) == 1
