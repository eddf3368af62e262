"""Compiled kernels on disk, keyed by all that went into them."""

import hashlib
import logging
from collections.abc import Callable
from functools import cache
from pathlib import Path

from esker.host import replacing, storage_root

from .launch import KERNELS

log = logging.getLogger(__name__)

_DIGEST_BYTES = 32


@cache
def source_hash(vendor: Path) -> str:
    """Of the kit's kernels, and of the folder with the vendor's dialect header and overrides."""
    files = [file for each in (KERNELS, vendor) for file in sorted(each.rglob("*.[ch]*"))]
    return hashlib.sha256(b"".join(file.read_bytes() for file in files)).hexdigest()[:12]


def cached_binary(key: object, build: Callable[[], bytes]) -> bytes:
    """Each file starts with its content's hash, so that a damaged one is built again."""
    path = storage_root() / "kernels" / hashlib.sha256(repr(key).encode()).hexdigest()[:32]
    try:
        stored = path.read_bytes()
    except OSError:
        stored = b""
    digest, binary = stored[:_DIGEST_BYTES], stored[_DIGEST_BYTES:]
    if hashlib.sha256(binary).digest() == digest:
        return binary
    binary = build()
    try:
        with replacing(path) as partial:
            partial.write_bytes(hashlib.sha256(binary).digest() + binary)
    except OSError as error:
        log.warning("A kernel was not saved (%s). Set ESKER_HOME to a writable folder.", error)
    return binary
