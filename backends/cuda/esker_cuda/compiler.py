"""Builds the kit's kernels with NVRTC. It needs no card."""

from cupy_backends.cuda.libs import nvrtc

from esker.errors import DeviceError, UnavailableError
from esker_simt import KERNELS, Source, cached_binary

from .sources import OWN_KERNELS

LANES = 32
_OLDEST = 60
_NEWEST_OF_CUDA_12 = 121


def compiler_version(architecture: int) -> str:
    """Raises unless the installed NVRTC builds for this compute capability, such as 86."""
    if architecture < _OLDEST:
        raise UnavailableError(f"This card (sm_{architecture}) is older than Pascal. Use the CPU.")
    extra = "cuda12" if architecture <= _NEWEST_OF_CUDA_12 else "cuda13"
    try:
        version, supported = ".".join(map(str, nvrtc.getVersion())), nvrtc.getSupportedArchs()
    except (ImportError, OSError, RuntimeError) as error:
        raise UnavailableError(
            f"NVRTC does not load ({error}). Use ./start, or install esker-cuda[{extra}]."
        ) from error
    if architecture not in supported:
        raise UnavailableError(
            f"NVRTC {version} cannot build for this card (sm_{architecture})."
            f" Use ./start, or install esker-cuda[{extra}] in its place."
        )
    return version


def build_cubin(source: Source, architecture: int) -> bytes:
    flags = [f"-arch=sm_{architecture}", "--fmad=false", f"-DWARP={LANES}", *source.flags]

    def build() -> bytes:
        program = nvrtc.createProgram(source.path.read_text(encoding="utf-8"), source.file, [], [])
        try:
            nvrtc.compileProgram(program, [*flags, f"-I{KERNELS}", f"-I{OWN_KERNELS}"])
            return bytes(nvrtc.getCUBIN(program))
        except nvrtc.NVRTCError as error:
            log = " ".join(nvrtc.getProgramLog(program).split())
            raise DeviceError(f"{source.file} does not build: {log}. Please report it.") from error
        finally:
            nvrtc.destroyProgram(program)

    return cached_binary((nvrtc.getVersion(), source.digest(OWN_KERNELS), flags), build)
