"""The files that commands read."""

from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ..errors import EskerError
from ..host.text import decode_text


def read_text(path: Path) -> str:
    return decode_text(_read(path), path)


def read_tokens(path: Path) -> list[int]:
    data = _read(path)
    if len(data) % 4:
        raise EskerError(f"{path} is no token file. It must hold little-endian int32 ids.")
    return np.frombuffer(data, "<i4").tolist()  # type: ignore[no-any-return]


def read_logits(path: Path) -> NDArray[Any]:
    try:
        logits: NDArray[Any] = np.lib.format.open_memmap(path, "r")
    except (OSError, ValueError, EOFError) as error:
        raise EskerError(f"{path}: {error}. Give a file that --logits wrote.") from error
    if logits.dtype.kind != "f":
        raise EskerError(f"{path} holds {logits.dtype}. Give a file that --logits wrote.")
    return logits


def _read(path: Path) -> bytes:
    try:
        return path.read_bytes()
    except OSError as error:
        raise EskerError(f"{path}: {error.strerror}. Check the path.") from error
