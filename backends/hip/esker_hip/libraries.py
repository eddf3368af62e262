"""Finds ROCm's two libraries."""

import ctypes
import os
import re
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from esker.errors import UnavailableError

INSTALLS = Path("/opt")
_VERSIONS = (7, 6)


class Libraries(NamedTuple):
    """As dlopen takes them. Both are of one release, in one folder."""

    runtime: str
    compiler: str


def find_libraries() -> Libraries:
    """The first pair that loads."""
    problems = []
    for folder in _folders():
        for version in _VERSIONS:
            names = f"libamdhip64.so.{version}", f"libhiprtc.so.{version}"
            pair = Libraries(*(str(folder / name) if folder else name for name in names))
            try:
                for library in pair:
                    ctypes.CDLL(library)
            except OSError as error:
                is_absent = str(error).startswith(f"{pair.runtime}: cannot open")
                problems += [] if is_absent else [str(error)]
            else:
                return pair
    cause = f"ROCm does not load ({problems[0]})" if problems else "ROCm was not found"
    raise UnavailableError(
        f"{cause}. For an AMD card, install ROCm 6 or 7 with HIP and hipRTC, or set ROCM_PATH."
    )


def _folders() -> Iterator[Path | None]:
    """None stands for the loader's own path."""
    named = [Path(value) for name in ("ROCM_PATH", "HIP_PATH") if (value := os.environ.get(name))]
    for root in [*named, INSTALLS / "rocm"]:
        yield from (root / "lib", root / "lib64")
    yield None
    for root in sorted(INSTALLS.glob("rocm-*"), key=_release, reverse=True):
        yield root / "lib"


def _release(root: Path) -> list[int]:
    return [int(number) for number in re.findall(r"\d+", root.name)]
