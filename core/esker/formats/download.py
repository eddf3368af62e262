"""Downloads that resume and are verified. The hub's own client does neither."""

import hashlib
import re
import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import accumulate
from pathlib import Path
from typing import BinaryIO

from huggingface_hub import errors, get_hf_file_metadata, get_session, hf_raise_for_status
from huggingface_hub.utils import build_hf_headers  # type: ignore[attr-defined]

from ..errors import ModelFileError
from .model_file import quoted
from .progress import Progress

TIMEOUT_SECONDS = 20

_TRIES = 5
_PAUSE_SECONDS = 1.0
_REQUEST_BYTES = 1 << 30  # the hub serves files of over 50 GB only in ranges
_READ_BYTES = 1 << 22


@dataclass(frozen=True)
class RemoteFile:
    name: str
    url: str
    size: int
    tag: str
    """A large file's SHA-256, a small one's Git hash, or from a mirror perhaps neither."""

    @classmethod
    def describe(cls, name: str, url: str) -> "RemoteFile":
        found = get_hf_file_metadata(url, timeout=TIMEOUT_SECONDS)
        if found.size is None:
            raise ConnectionError(f"the size of {name} is not given")
        return cls(name, url, found.size, found.etag or "")

    def matches(self, file: BinaryIO, start: int, progress: Progress) -> bool:
        """Reads back what was written, so a fault of the disk shows too."""
        if re.fullmatch("[0-9a-f]{64}", self.tag):
            digest = hashlib.sha256()
        elif re.fullmatch("[0-9a-f]{40}", self.tag):
            digest = hashlib.sha1(b"blob %d\0" % self.size, usedforsecurity=False)
        else:
            return True
        file.seek(start)
        for done in range(0, self.size, _READ_BYTES):
            digest.update(file.read(min(_READ_BYTES, self.size - done)))
            progress(f"Verifying {self.name}", min(done + _READ_BYTES, self.size), self.size)
        return digest.hexdigest() == self.tag

    def damaged(self) -> ModelFileError:
        return ModelFileError(
            f"{quoted(self.name)} arrived damaged: its hash is not the published one."
            " It was deleted. Try again."
        )


@dataclass(frozen=True)
class Download:
    """One file here, from one remote file or from several laid end to end."""

    path: Path
    pieces: Sequence[RemoteFile]

    @property
    def missing_bytes(self) -> int:
        if self.path.is_file():
            return 0
        have = self._partial.stat().st_size if self._partial.exists() else 0
        return max(0, sum(piece.size for piece in self.pieces) - have)

    def drop_outdated(self, progress: Progress) -> None:
        """What an earlier run got of another revision, which must not be mixed with this one."""
        if self.path.is_file() and not self._is_current(progress):
            self.path.unlink()
        for each in self.path.parent.glob("*.partial"):
            if each != self._partial and each.name.rsplit(".", 2)[0] == self.path.name:
                each.unlink()

    def run(self, progress: Progress) -> None:
        if self.path.is_file():
            return
        self.path.parent.mkdir(parents=True, exist_ok=True)
        with self._partial.open("a+b") as file:
            start = 0
            for piece in self.pieces:
                _complete(file, start, piece, progress)
                if not piece.matches(file, start, progress):
                    file.truncate(start)
                    raise piece.damaged()
                start += piece.size
            file.truncate(start)
        self._partial.replace(self.path)

    def _is_current(self, progress: Progress) -> bool:
        *starts, size = accumulate((piece.size for piece in self.pieces), initial=0)
        with self.path.open("rb") as file:
            return file.seek(0, 2) == size and all(
                piece.matches(file, start, progress)
                for piece, start in zip(self.pieces, starts, strict=True)
            )

    @property
    def _partial(self) -> Path:
        revision = repr([(piece.tag, piece.size) for piece in self.pieces]).encode()
        return Path(f"{self.path}.{hashlib.sha256(revision).hexdigest()[:12]}.partial")


def _complete(file: BinaryIO, start: int, piece: RemoteFile, progress: Progress) -> None:
    have = file.seek(0, 2) - start
    for chunk in _rest_of(piece, have):
        have += file.write(chunk)
        progress(f"Downloading {piece.name}", have, piece.size)


def _rest_of(piece: RemoteFile, have: int) -> Iterator[bytes]:
    """Gives up after several tries in a row that bring nothing."""
    failures = 0
    while have < piece.size:
        try:
            for chunk in _request(piece, have):
                have, failures = have + len(chunk), 0
                yield chunk
        except Exception as error:  # the hub's HTTP client, and so its errors, differ by version
            failures += 1
            if failures == _TRIES or _is_refusal(error):
                raise
            time.sleep(_PAUSE_SECONDS)


def _is_refusal(error: Exception) -> bool:
    status = error.response.status_code if isinstance(error, errors.HfHubHTTPError) else 500
    return status < 500 and status not in (408, 429)


def _request(piece: RemoteFile, first: int) -> Iterator[bytes]:
    """At least one byte from `first` on, or an error."""
    last = min(first + _REQUEST_BYTES, piece.size) - 1
    headers = build_hf_headers() | {"Range": f"bytes={first}-{last}", "Accept-Encoding": "identity"}
    with get_session().stream(
        "GET", piece.url, headers=headers, timeout=TIMEOUT_SECONDS, follow_redirects=True
    ) as response:
        hf_raise_for_status(response)
        position = first if response.status_code == 206 else 0  # a mirror may ignore the range
        for chunk in response.iter_bytes():
            if wanted := chunk[max(0, first - position) : piece.size - position]:
                yield wanted
            position += len(chunk)
            if position >= piece.size:
                return
    if position <= first:
        raise ConnectionError(f"no more of {piece.name} is sent")
