"""Builds the kit's kernels with hipRTC. It needs no card."""

import os
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from esker.errors import DeviceError
from esker_simt import KERNELS, Source, cached_binary

from .runtime import Runtime

OWN_KERNELS = Path(__file__).with_name("kernels")


@dataclass(frozen=True)
class Compiler:
    runtime: Runtime
    architecture: str
    """With its features, such as gfx906:sramecc+:xnack-."""
    lanes: int

    @property
    def version(self) -> str:
        """HIP's, since hipRTC gives the same number in every release."""
        number = self.runtime.get("int", "hipRuntimeGetVersion")
        return f"{number // 10**7}.{number // 10**5 % 100}.{number % 10**5}"

    def build(self, source: Source) -> bytes:
        wave = "-mwavefrontsize64" if self.lanes == 64 else "-mno-wavefrontsize64"
        flags = [f"--offload-arch={self.architecture}", wave, f"-DWARP={self.lanes}"]
        flags += ["-O3", "-std=c++17", "-ffp-contract=off", *source.flags]
        key = "hip", self.version, source.digest(OWN_KERNELS), flags
        return cached_binary(key, lambda: self._compile(source, flags))

    def _compile(self, source: Source, flags: list[str]) -> bytes:
        ffi, rtc = self.runtime.ffi, self.runtime.rtc
        flags = [*flags, f"-I{KERNELS}", f"-I{OWN_KERNELS}"]
        options = [ffi.new("char[]", os.fsencode(flag)) for flag in flags]
        program = ffi.new("hiprtcProgram*")
        text, name = source.path.read_bytes(), source.path.with_suffix(".hip").name.encode()
        self._check(rtc.hiprtcCreateProgram(program, text, name, 0, ffi.NULL, ffi.NULL))
        try:
            if status := rtc.hiprtcCompileProgram(program[0], len(options), options):
                log = self._read(program[0], rtc.hiprtcGetProgramLogSize, rtc.hiprtcGetProgramLog)
                words = log.rstrip(b"\0").decode(errors="replace").split()
                raise DeviceError(
                    f"{source.file} does not build for {self.architecture}:"
                    f" {' '.join(words) or self._name(status)}. Update ROCm, or report it."
                )
            return self._read(program[0], rtc.hiprtcGetCodeSize, rtc.hiprtcGetCode)
        finally:
            rtc.hiprtcDestroyProgram(program)

    def _read(self, program: Any, get_size: Any, get_content: Any) -> bytes:
        ffi = self.runtime.ffi
        size = ffi.new("size_t*")
        self._check(get_size(program, size))
        content = ffi.new("char[]", size[0] + 1)
        if size[0]:
            self._check(get_content(program, content))
        return bytes(ffi.buffer(content, size[0]))

    def _check(self, status: int) -> None:
        if status != self.runtime.rtc.HIPRTC_SUCCESS:
            raise DeviceError(f"hipRTC failed: {self._name(status)}. Check ROCm's installation.")

    def _name(self, status: int) -> str:
        return self.runtime.text(self.runtime.rtc.hiprtcGetErrorString(status))
