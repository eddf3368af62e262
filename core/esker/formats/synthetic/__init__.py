"""Files with a published model's shapes and types, and random weights, for measuring speed."""

from .builds import Build, Cuts, find_build, known_builds
from .header import header_of
from .values import token_stream
from .writer import temporary_file, write_synthetic

__all__ = [
    "Build",
    "Cuts",
    "find_build",
    "header_of",
    "known_builds",
    "temporary_file",
    "token_stream",
    "write_synthetic",
]
