"""Opens a GGUF model, in one file or split over several."""

import os
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from ..errors import ModelFileError
from ..tensor import Weight
from .gguf_part import read_header, read_part
from .model_file import GET_AGAIN, ModelFile, quoted
from .part_names import differ_in_one_number, is_byte_piece, part_names, usual_name

_MOST_PARTS = 99_999


class _Place(NamedTuple):
    """All that a part says of the model that it belongs to."""

    number: int
    parts: int
    tensors: int

    @classmethod
    def of(cls, header: ModelFile) -> "_Place":
        return cls(*(header.integer(f"split.{key}", 0) for key in ("no", "count", "tensors.count")))


def read_gguf(path: str | os.PathLike[str]) -> ModelFile:
    """`path` may be any part. Reads only headers: the weights are views of the mapped files."""
    path = Path(path)
    if is_byte_piece(path.name):
        raise ModelFileError(
            f"{path}: this is a piece of a file that was cut up for uploading."
            " Join the pieces in order with cat, or let `esker pull` fetch the model."
        )
    given = read_part(path)
    place = _Place.of(given)
    if place.parts <= 1:
        return given
    if not place.number < place.parts <= _MOST_PARTS:
        raise given.error(f"split.no is {place.number} and split.count {place.parts}. {GET_AGAIN}")
    parts = [given if each == path else read_part(each) for each in _find_parts(path, place)]
    return _joined(parts, place)


def is_later_part(path: Path) -> bool:
    place = _place_if_any(path)
    return bool(place and place.parts > 1 and place.number)


def _find_parts(path: Path, place: _Place) -> list[Path]:
    try:
        return _parts_beside(path, place)
    except ModelFileError:
        if path.is_symlink():
            with suppress(ModelFileError):
                return _parts_beside(path.resolve(), place)
        raise


def _parts_beside(path: Path, place: _Place) -> list[Path]:
    usual = [path.with_name(name) for name in part_names(path.name)]
    if len(usual) == place.parts and all(each.exists() for each in usual):
        return usual
    # Some were renamed. One that still has a usual name belongs to the model of that name alone.
    family = usual if usual_name(path.name) else None
    neighbours = {
        each: _place_if_any(each)
        for each in _files_beside(path)
        if not family or each in family or not usual_name(each.name)
    }

    def find(number: int) -> Path:
        found = [each for each, at in neighbours.items() if at == place._replace(number=number)]
        alike = [each for each in found if differ_in_one_number(each.name, path.name)]
        found = [each for each in found if each in usual] or alike or found
        if len(found) == 1:
            return found[0]
        which = f"part {number + 1} of {place.parts}"
        if found:
            raise ModelFileError(
                f"{path}: both {quoted(found[0].name)} and {quoted(found[1].name)} could be its"
                f" {which}. Give each model a folder of its own."
            )
        name = f", {quoted(usual[number].name)}," if len(usual) == place.parts else ""
        raise ModelFileError(f"{path}: {which}{name} is missing. Put it in the same folder.")

    return [path if number == place.number else find(number) for number in range(place.parts)]


def _files_beside(path: Path) -> Iterable[Path]:
    try:
        return sorted(path.parent.iterdir())
    except OSError:
        return []


def _place_if_any(path: Path) -> _Place | None:
    try:
        return _Place.of(read_header(path))
    except ModelFileError:
        return None


def _joined(parts: list[ModelFile], place: _Place) -> ModelFile:
    weights: dict[str, Weight] = {}
    for number, part in enumerate(parts):
        repeated = weights.keys() & part.weights.keys()
        if repeated or _Place.of(part) != place._replace(number=number):
            raise part.error(
                f"this is not part {number + 1} of the same model as the others. Download it again."
            )
        weights |= part.weights
    first = parts[0]
    if len(weights) != first.integer("split.tensors.count", len(weights)):
        raise first.error(
            f"its parts hold {len(weights)} tensors, but split.tensors.count is {place.tensors}."
            " Download them all again, from one build."
        )
    return ModelFile(first.path, first.metadata, weights, tuple(part.path for part in parts[1:]))
