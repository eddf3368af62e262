"""Finds a model's vision tower, and runs images through it."""

import logging
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from ..chat.intake import Fetcher, ImageIntake
from ..chat.pictures import fitted_pixels
from ..chat.recent import Recent
from ..engine.images import Image
from ..errors import ModelFileError
from ..formats import ModelFile, read_gguf
from ..formats.part_names import whole_name
from ..formats.resolver import towers_in
from ..host.settings import Settings
from .conversations import model_identity
from .vision import Vision

log = logging.getLogger(__name__)

_KEPT_BYTES = 256 << 20


class Tower:
    """It reads only its file's header until it has to encode."""

    def __init__(self, path: Path, settings: Settings, width: int) -> None:
        self.path, self._settings = path, settings
        self._vision = Vision(path, settings, width)
        self.bytes_on = self._vision.bytes_on
        self._side = self._vision.geometry.patch * self._vision.geometry.merge
        self._encoded = Recent[NDArray[np.float32]](_KEPT_BYTES, lambda rows: rows.nbytes)
        self.on_encoded: Callable[[], None] = lambda: None

    def intake(self, fetch: Fetcher | None = None) -> ImageIntake:
        identity = model_identity(read_gguf(self.path), self._settings)
        return ImageIntake(self._side, self._settings.image_tokens, identity, fetch)

    def encode(self, image: Image) -> NDArray[np.float32]:
        """Only between the engine's steps."""
        return self._encoded.get(image.digest.hex(), lambda _: self._encode(image))

    def close(self) -> None:
        self._vision.close()

    def _encode(self, image: Image) -> NDArray[np.float32]:
        geometry = self._vision.geometry
        pixels = fitted_pixels(image.file, self._side, self._settings.image_tokens)
        rows = self._vision.encode(
            ((pixels / 255 - geometry.mean) / geometry.std).astype(np.float32)
        )
        self.on_encoded()
        return rows


def check_tower_file(settings: Settings) -> None:
    if settings.mmproj not in ("auto", "none"):
        read_gguf(Path(settings.mmproj))


def could_read_images(file: ModelFile) -> bool:
    return any(file.integers(".rope.dimension_sections", []))


def find_tower(file: ModelFile, settings: Settings) -> Tower | None:
    if settings.mmproj == "none":
        return None
    if settings.mmproj == "auto":
        return _tower_beside(file, settings) if could_read_images(file) else None
    if not could_read_images(file):
        raise file.error("this model cannot read images. Leave out --mmproj.")
    return Tower(Path(settings.mmproj), settings, file.integer(".embedding_length"))


def _tower_beside(file: ModelFile, settings: Settings) -> Tower | None:
    """The one that fits, or of several the one that is named after the model."""
    paths, towers = [], []
    with suppress(OSError):
        paths = towers_in(file.path.parent) if file.path.is_file() else []  # or only a header
    for path in (path for path in paths if path != file.path):
        try:
            towers.append(Tower(path, settings, file.integer(".embedding_length")))
        except ModelFileError as error:
            _say_once(logging.INFO if len(paths) > 1 else logging.WARNING, f"No images: {error}")
    own_name = f"mmproj-{whole_name(file.path.name)}"
    towers = [tower for tower in towers if tower.path.name == own_name] or towers
    if len(towers) > 1:
        names = ", ".join(tower.path.name for tower in towers)
        _say_once(logging.WARNING, f"No images: {names} all fit. Choose one with --mmproj.")
    return towers[0] if len(towers) == 1 else None


@cache
def _say_once(level: int, message: str) -> None:
    log.log(level, "%s", message)
