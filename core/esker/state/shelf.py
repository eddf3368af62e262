"""Parked conversations on disk. The folder's budget is shared by all models and servers."""

import hashlib
import logging
import os
import shutil
import time
from contextlib import suppress
from pathlib import Path

from ..errors import EskerError
from .conversation import Conversation, Outline
from .conversation_file import read_conversation, read_outline, write_conversation

log = logging.getLogger(__name__)

_LEFT_FREE = 1 << 30
_ABANDONED_SECONDS = 600
"""A partial file that nobody has written to for this long was left by a killed process."""


class Shelf:
    """One thread may store while another reads. No fault of the disk gets past it."""

    def __init__(self, folder: Path, model: str, budget: int) -> None:
        self._folder, self._model, self._budget = folder, model, budget
        self._outlines: dict[Path, Outline] = {}
        remove_abandoned(folder)
        with suppress(OSError):
            for path in folder.glob(f"{model[:16]}-*.npz"):
                with suppress(EskerError):
                    self._outlines[path] = read_outline(path, model)

    def outlines(self) -> dict[Path, Outline]:
        return self._outlines.copy()

    def read(self, path: Path) -> Conversation | None:
        try:
            conversation = read_conversation(path, self._model)
        except EskerError:
            if os.path.lexists(path):  # else another server needed its room
                log.warning("A parked conversation is damaged, so its prompt is read again.")
            self._remove(path)
            return None
        with suppress(OSError):
            os.utime(path)
        return conversation

    def store(self, conversation: Conversation) -> None:
        tokens = conversation.outline.tokens
        name = f"{self._model[:16]}-{hashlib.sha256(tokens.tobytes()).hexdigest()[:32]}.npz"
        path = self._folder / name
        try:
            self._folder.mkdir(mode=0o700, parents=True, exist_ok=True)
            if not self._make_room(conversation.nbytes):
                log.warning(
                    "The disk has no room for a conversation of %d tokens."
                    " Free some space, or raise --park-disk.",
                    len(tokens),
                )
                return
            write_conversation(path, conversation, self._model)
            for other, outline in self.outlines().items():
                if other != path and outline.goes_on_in(tokens):
                    self._remove(other)
            self._outlines[path] = conversation.outline
            self._make_room(0)  # a file is a little larger than its state
        except OSError as error:
            log.warning("A conversation was not parked in %s: %s.", self._folder, error.strerror)

    def _make_room(self, nbytes: int) -> bool:
        """Removes the least recently used, but none in vain."""
        remove_abandoned(self._folder)
        files = []
        for path in self._folder.glob("*.npz"):
            with suppress(FileNotFoundError):
                status = path.stat()
                files.append((status.st_mtime_ns, status.st_size, path))
        used = sum(size for _, size, _ in files)
        room = min(self._budget, used + shutil.disk_usage(self._folder).free - _LEFT_FREE)
        if nbytes > room:
            return False
        for _, size, path in sorted(files):
            if used + nbytes > room:
                self._remove(path)
                used -= size
        return True

    def _remove(self, path: Path) -> None:
        self._outlines.pop(path, None)
        with suppress(OSError):
            path.unlink()


def remove_abandoned(folder: Path) -> None:
    with suppress(OSError):
        for partial in folder.glob(".partial-*"):
            written = max(each.stat().st_mtime for each in (partial, *partial.iterdir()))
            if time.time() - written > _ABANDONED_SECONDS:
                shutil.rmtree(partial)
