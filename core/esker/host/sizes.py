"""Amounts of memory as people write them."""

import re

_SIZE = re.compile(r"(\d+(?:\.\d*)?|\.\d+)\s*(?:([kmgt])(i?)(b?)|b?)", re.IGNORECASE)


def parse_size(text: str) -> int:
    """`12GiB` and `12G` are powers of 1024, `12GB` of 1000. Case does not matter."""
    match = _SIZE.fullmatch(text.strip())
    if not match:
        raise ValueError(f"{text!r} is not a size; write it like 12GiB or 500MB")
    number, prefix, binary, byte = match.groups()
    power = "kmgt".index(prefix.lower()) + 1 if prefix else 0
    return int(float(number) * (1000 if byte and not binary else 1024) ** power)


def format_size(nbytes: int) -> str:
    for power, unit in ((3, "GiB"), (2, "MiB"), (1, "KiB")):
        if abs(nbytes) >= 1024**power:
            return f"{nbytes / 1024**power:.{2 if power == 3 else 0}f}{unit}"
    return f"{nbytes}B"
