"""A lock that lets a waiting thread in before its holder can take it again."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager

from ..errors import EskerError


class Turns:
    def __init__(self) -> None:
        self._turnstile, self._lock = threading.Lock(), threading.Lock()
        self._holder: int | None = None

    @contextmanager
    def take(self) -> Iterator[None]:
        if self._holder == threading.get_ident():  # as in a signal handler
            raise EskerError("This thread is in the middle of a step. Use the engine after it.")
        is_held = False
        try:
            # A waiter keeps the turnstile, so a busy thread cannot take the lock straight back.
            with self._turnstile:
                is_held = self._lock.acquire()
            self._holder = threading.get_ident()
            yield
        finally:
            if is_held:
                self._holder = None
                self._lock.release()
