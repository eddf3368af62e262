"""A cache that threads may share."""

import hashlib
import threading
from collections import OrderedDict
from collections.abc import Callable
from typing import Generic, TypeVar

Value = TypeVar("Value")


class Recent(Generic[Value]):
    """Keeps the values of the latest texts, up to a total size. It keeps none of the texts."""

    def __init__(self, capacity: int, size: Callable[[Value], int]) -> None:
        self._room, self._size = capacity, size
        self._values: OrderedDict[bytes, Value] = OrderedDict()
        self._lock = threading.Lock()

    def get(self, text: str, make: Callable[[str], Value], *, afresh: bool = False) -> Value:
        key = hashlib.sha256(text.encode(errors="surrogatepass")).digest()
        with self._lock:
            if key in self._values and not afresh:
                self._values.move_to_end(key)
                return self._values[key]
        value = make(text)
        with self._lock:
            if key in self._values:
                self._room += self._size(self._values.pop(key))
            self._values[key] = value
            self._room -= self._size(value)
            while self._room < 0:
                self._room += self._size(self._values.popitem(last=False)[1])
        return value
