"""The library of the dispatcher and the RAM tier, and its declarations."""

import re
from functools import cache
from importlib.resources import files
from typing import Any

import cffi
from numpy.typing import NDArray

from ..tensor import ExpertBank


@cache
def library() -> tuple[cffi.FFI, Any]:
    folder = files("esker") / "native"
    ffi = cffi.FFI()
    for name in ("esker_tier.h", "esker_dispatch.h"):
        header = (folder / name).read_text(encoding="utf-8")
        ffi.cdef(re.sub(r'^(#.*|extern "C" \{|\})$|^ESKER_API', "", header, flags=re.MULTILINE))
    return ffi, ffi.dlopen(str(folder / "libesker_dispatch.so"))


def pointer(array: NDArray[Any]) -> Any:
    return library()[0].cast("void*", array.ctypes.data)


def job_shape(bank: ExpertBank) -> dict[str, Any]:
    """The fields of an `esker_expert_job` that never change."""
    return {
        "types": [block_type.id for block_type in bank.types],
        "hidden": bank.hidden,
        "width": bank.width,
        "experts": bank.count,
        "top_k": bank.top_k,
        "wide": bank.wide,
    }
