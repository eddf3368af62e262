"""The files that commands read."""

from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ..errors import EskerError


def decode_text(data: bytes, origin: object) -> str:
    """A byte-order mark and Windows line ends make no difference."""
    encoding = "utf-16" if data.startswith((b"\xff\xfe", b"\xfe\xff")) else "utf-8-sig"
    try:
        return data.decode(encoding).replace("\r\n", "\n").replace("\r", "\n")
    except UnicodeError as error:
        raise EskerError(f"{origin} is not UTF-8 text ({error}). Save it as UTF-8.") from error


def read_text(path: Path) -> str:
    return decode_text(_read(path), path)


def read_tokens(path: Path) -> list[int]:
    data = _read(path)
    if len(data) % 4:
        raise EskerError(f"{path} is no token file. It must hold little-endian int32 ids.")
    return np.frombuffer(data, "<i4").tolist()  # type: ignore[no-any-return]


def read_logits(path: Path) -> NDArray[Any]:
    try:
        return np.lib.format.open_memmap(path, "r")  # type: ignore[no-any-return,no-untyped-call]
    except (OSError, ValueError, EOFError) as error:
        raise EskerError(f"{path}: {error}. Give a file that --logits wrote.") from error


def _read(path: Path) -> bytes:
    try:
        return path.read_bytes()
    except OSError as error:
        raise EskerError(f"{path}: {error.strerror}. Check the path.") from error
