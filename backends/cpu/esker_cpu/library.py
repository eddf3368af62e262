"""Finds and loads the native libraries."""

import hashlib
import re
import sys
import threading
from functools import cache
from pathlib import Path
from typing import Any

from cffi import FFI

from esker.errors import UnavailableError
from esker.tensor import BlockType

INSTRUCTION_SETS = ("avx512vbmi", "avx512", "avx2", "avx", "baseline")
"""The fastest first."""
_parsing = threading.Lock()


def _installed(name: str) -> Path:
    # An editable install keeps built files in site-packages, away from the package's source.
    for folder in (Path(__file__).parent, *(Path(entry, "esker_cpu") for entry in sys.path)):
        if (path := folder / name).is_file():
            return path
    raise UnavailableError(f"The CPU backend's {name} is missing. Reinstall esker.")


def interface() -> FFI:
    with _parsing:  # threads that each parsed the header would have types that do not mix
        return _parsed()


@cache
def _parsed() -> FFI:
    header = _installed("esker_cpu.h").read_text()
    ffi = FFI()
    ffi.cdef(re.sub(r"#ifdef __cplusplus\n.*\n|#.*|ESKER_API", "", header))
    return ffi


@cache
def load(name: str) -> Any:
    path = _installed(f"lib{name}.so")
    try:
        return interface().dlopen(str(path))
    except OSError as error:
        raise UnavailableError(f"{path} does not load ({error}). Reinstall esker.") from error


@cache
def give_codebook(name: str, kind: BlockType) -> None:
    """Before the library first reads a type. Only on demand, as the gguf package loads slowly."""
    if (codebook := kind.codebook()) is None:
        return
    values = interface().from_buffer("int8_t[]", codebook.data)
    if not load(name).esker_cpu_set_codebook(kind.id, values, *codebook.shape):
        raise UnavailableError(
            f"The CPU backend has no place for {kind.name}'s codebook. Reinstall it."
        )


def fingerprint(name: str) -> str:
    return hashlib.sha256(_installed(f"lib{name}.so").read_bytes()).hexdigest()[:12]


def available_instruction_sets() -> list[str]:
    return [name for name in INSTRUCTION_SETS if load("probe").esker_cpu_can_run(name.encode())]
