"""Picks one build among the GGUF files of a repository, by their names."""

import re
from collections.abc import Iterable
from pathlib import PurePosixPath

from ..errors import EskerError
from .model_file import quoted
from .progress import printable
from .recipes import DEFAULT_RECIPE

_PART = re.compile(r"-\d{5}-of-\d{5}$")
_COMPANION = re.compile(r"mmproj|^mtp-|^imatrix", re.IGNORECASE)
_QUANT = re.compile(r"(?:^|[-._])((?:UD-)?(?:[IT]?Q\d\w*|B?F16|F32|MXFP4\w*))$", re.IGNORECASE)


class PublishedBuilds:
    """Builds by their names, which are their files' less the folder, part number and suffix."""

    def __init__(self, repository: str, files: Iterable[str]) -> None:
        self._repository = repository
        self._files: dict[str, list[str]] = {}
        for path in map(PurePosixPath, sorted(files)):
            inside = not path.is_absolute() and ".." not in path.parts
            if inside and path.suffix == ".gguf" and not _COMPANION.search(path.name):
                self._files.setdefault(_PART.sub("", path.stem), []).append(str(path))

    def __bool__(self) -> bool:
        return bool(self._files)

    def find(self, quant: str) -> str | None:
        """`quant` is a quantisation, a build's whole name, or empty for the usual choice."""
        wanted = (quant or DEFAULT_RECIPE).upper().removesuffix(".GGUF")
        names = [name for name in self._files if wanted in (name.upper(), _quant(name).upper())]
        if not names and not quant and len(self._files) == 1:
            names = list(self._files)
        if not names:
            return None
        if len(names) > 1:
            raise EskerError(
                f"{self._repository} has several {wanted} builds."
                f" Put one of these after the colon: {printable(', '.join(names))}."
            )
        file = self._files[names[0]][0]
        if _PART.search(PurePosixPath(file).stem):
            raise EskerError(
                f"{self._repository}: {quoted(names[0])} is split into several files, which esker"
                " cannot read yet. Choose a build in one file."
            )
        return file

    def lacking(self, quant: str) -> EskerError:
        quants = ", ".join(sorted({_quant(name) for name in self._files}))
        return EskerError(
            f"{self._repository} has no {quant or DEFAULT_RECIPE!r} build."
            f" Put one of these after a colon: {printable(quants)}."
        )


def _quant(name: str) -> str:
    match = _QUANT.search(name)
    return match[1] if match else name
