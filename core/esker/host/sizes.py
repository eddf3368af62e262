"""Amounts of memory as people write them."""

import re
from decimal import Decimal

_SIZE = re.compile(r"(\d+(?:\.\d*)?|\.\d+)\s*(?:([kmgt])(i?)(b?)|b?)", re.IGNORECASE)


def parse_size(text: str) -> int:
    """`12GiB` and `12G` are powers of 1024, `12GB` of 1000. Case does not matter."""
    match = _SIZE.fullmatch(text.strip())
    if not match:
        raise ValueError(f"{text!r} is not a size; write it like 12GiB or 500MB")
    number, prefix, binary, byte = match.groups()
    power = "kmgt".index(prefix.lower()) + 1 if prefix else 0
    return int(Decimal(number) * (1000 if byte and not binary else 1024) ** power)


def format_size(nbytes: int) -> str:
    """Rounds down, so that "only this much is free" names an amount that can be asked for."""
    if nbytes >= 1 << 30:
        return f"{(nbytes * 100 >> 30) / 100:.2f}GiB"
    for shift, unit in ((20, "MiB"), (10, "KiB")):
        if nbytes >= 1 << shift:
            return f"{nbytes >> shift}{unit}"
    return f"{nbytes}B"
