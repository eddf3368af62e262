"""The host library, through cffi."""

import weakref
from functools import cache
from typing import Any

from cffi import FFI

from esker.errors import DeviceError, UnavailableError

from .artifacts import HOST_HEADER, host_library


class Handle:
    """An event, module, kernel or graph, which ends with this object."""

    def __init__(self, pointer: Any) -> None:
        self.pointer = pointer


class Library:
    def __init__(self) -> None:
        self.ffi = FFI()
        self.ffi.cdef(HOST_HEADER.read_text(encoding="utf-8"))
        try:
            self._functions: Any = self.ffi.dlopen(str(host_library().path()))
        except OSError as error:
            raise UnavailableError(
                f"SYCL's host library does not load ({error}). Reinstall esker-sycl."
            ) from error

    def reference(self, owner: Any) -> Any:
        """The SYCL object inside one of dpctl's."""
        return self.ffi.cast("void*", owner.addressof_ref())

    def call(self, name: str, *arguments: object) -> None:
        if getattr(self._functions, f"esker_sycl_{name}")(*arguments):
            text: Any = self.ffi.string(self._functions.esker_sycl_error())
            cause = " ".join(text.decode(errors="replace").split())
            raise DeviceError(f"SYCL failed in {name}: {cause}. Check the driver.")

    def get(self, result_type: str, name: str, *arguments: object) -> Any:
        result = self.ffi.new(f"{result_type}*")
        self.call(name, *arguments, result)
        return result[0]

    def make(self, name: str, *arguments: object) -> Handle:
        handle = Handle(self.get("void*", name, *arguments))
        # Not at exit, when the card may have stalled: a graph's end waits for its last run.
        weakref.finalize(handle, self._functions.esker_sycl_release, handle.pointer).atexit = False
        return handle


@cache
def load_library() -> Library:
    """Import dpctl first, so that both use the runtime that it finds."""
    return Library()
