"""Reads the values of a GGUF header, trusting none of its counts and lengths."""

import mmap
import struct
from array import array
from collections.abc import Iterator, Sequence
from itertools import pairwise
from pathlib import Path
from typing import Any, overload

import numpy as np

from ..errors import ModelFileError
from .gguf_layout import ARRAY, SCALARS, STRING
from .model_file import GET_AGAIN

# Several times any real header. In a file of many gigabytes a damaged count can still "fit".
MAX_HEADER_BYTES = 256 << 20
MAX_STRINGS = 1 << 22

_LENGTH = struct.Struct("<Q")


class Cursor:
    """A position in a mapped file. `field` names what is being read, for errors."""

    def __init__(self, path: Path, data: mmap.mmap) -> None:
        self.path = path
        self.data = data
        self.position = 0
        self.field = "the header"
        self._strings_left = MAX_STRINGS

    def damaged(self, cause: str) -> ModelFileError:
        return ModelFileError(f"{self.path}: {self.field} {cause}. {GET_AGAIN}")

    def require(self, nbytes: int) -> None:
        end = self.position + nbytes
        if end > len(self.data):
            raise self.damaged(
                f"needs a file of {end:,} bytes, but this one has {len(self.data):,}"
            )
        if end > MAX_HEADER_BYTES:
            raise self.damaged(f"claims {nbytes:,} bytes, more than a header can hold")

    def skip(self, nbytes: int) -> int:
        self.require(nbytes)
        self.position += nbytes
        return self.position - nbytes

    def uint32(self) -> int:
        return int(struct.unpack_from("<I", self.data, self.skip(4))[0])

    def uint64(self) -> int:
        return int(_LENGTH.unpack_from(self.data, self.skip(8))[0])

    def string(self, limit: int = MAX_HEADER_BYTES) -> str:
        length = self.uint64()
        start = self.skip(length)
        if length > limit:
            raise self.damaged(f"is {length:,} bytes long, over the limit of {limit:,}")
        try:
            return self.data[start : self.position].decode()
        except UnicodeDecodeError:
            raise self.damaged("is not valid UTF-8") from None

    def value(self) -> Any:
        kind = self.uint32()
        if kind == STRING:
            return self.string()
        if kind != ARRAY:
            return self._numbers(kind, 1).item()
        kind, count = self.uint32(), self.uint64()
        if kind == ARRAY:
            raise self.damaged("is an array of arrays, which no model uses")
        return self._strings(count) if kind == STRING else self._numbers(kind, count)

    def _numbers(self, kind: int, count: int) -> np.ndarray[Any, Any]:
        if kind not in SCALARS:
            raise self.damaged(f"has the unknown value type {kind}")
        dtype = SCALARS[kind]
        return np.frombuffer(self.data, dtype, count, self.skip(count * dtype.itemsize))

    def _strings(self, count: int) -> "StringArray":
        self.require(count * _LENGTH.size)
        self._strings_left -= count
        if self._strings_left < 0:
            raise self.damaged(f"claims {count:,} strings, more than a header can hold")
        # This loop is most of the time that opening a model takes, so it checks only at its end.
        data, position, length_at = self.data, self.position, _LENGTH.unpack_from
        bounds = array("Q", [position])
        try:
            for _ in range(count):
                position += 8 + length_at(data, position)[0]
                bounds.append(position)
        except (struct.error, OverflowError):
            position += 8
        self.skip(position - self.position)
        return StringArray(data, bounds, self.damaged("holds a string that is not valid UTF-8"))


class StringArray(Sequence[str]):
    """Strings that stay in the file until they are asked for."""

    def __init__(self, data: mmap.mmap, bounds: Sequence[int], not_utf8: ModelFileError) -> None:
        self._data = data
        self._bounds = bounds
        self._not_utf8 = not_utf8

    def __len__(self) -> int:
        return len(self._bounds) - 1

    def __repr__(self) -> str:
        return f"[{len(self)} strings]"

    def __iter__(self) -> Iterator[str]:
        return (self._decode(start, end) for start, end in pairwise(self._bounds))

    @overload
    def __getitem__(self, index: int) -> str: ...
    @overload
    def __getitem__(self, index: slice) -> list[str]: ...
    def __getitem__(self, index: int | slice) -> str | list[str]:
        chosen = range(len(self))[index]
        if isinstance(chosen, range):
            return [self[each] for each in chosen]
        return self._decode(self._bounds[chosen], self._bounds[chosen + 1])

    def _decode(self, start: int, end: int) -> str:
        try:
            return self._data[start + _LENGTH.size : end].decode()
        except UnicodeDecodeError:
            raise self._not_utf8 from None
