"""A model's vision tower: its `mmproj` file, and the device that runs it from its first use on."""

from collections.abc import Sequence
from contextlib import ExitStack, closing
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from ..engine.tower import TowerRunner, tower_bytes
from ..errors import MemoryBudgetError, UnavailableError
from ..formats import ModelFile, read_gguf
from ..formats.model_file import GET_AGAIN, quoted
from ..hooks.registry import find_projector
from ..host.settings import Settings
from ..nn.vision import ImageGeometry, Pixels
from ..placement.plan import Machine
from ..tensor import Program
from .devices import HOST_BACKEND, chosen_vision_device, settings_for
from .first_use import open_checked


class Vision:
    def __init__(self, path: Path, settings: Settings, width: int) -> None:
        """`width` is that of the model's embeddings."""
        self._file, self._settings = read_gguf(path), settings
        self._tower = find_projector(self._file).build(self._file)
        self._programs = self._tower.programs()
        _check_all_are_used(self._file, self._programs, self._tower.host_weights)
        if (own := self._programs[-1].outputs["out"].width) != width:
            raise self._file.error(
                f"its tower is for a model of width {own}, and this one has {width}."
                " Use the mmproj file that came with this model."
            )
        self.geometry: ImageGeometry = self._tower.geometry
        self._choice = chosen_vision_device(settings)
        self._resources = ExitStack()
        self._runner: TowerRunner | None = None

    def bytes_on(self, machine: Machine) -> int:
        """At most, and nothing if it runs elsewhere."""
        if machine.device.label != self._choice.label:
            return 0
        encoder, merger = self._programs
        return tower_bytes(machine, encoder, merger, self._settings.image_tokens)

    def encode(self, pixels: Pixels) -> NDArray[np.float32]:
        """From normalised [height, width, 3] of whole tokens to their rows, in reading order."""
        side = self.geometry.patch * self.geometry.merge
        if pixels.shape[2:] != (3,) or any(not n or n % side for n in pixels.shape[:2]):
            raise ValueError(f"pixels of the shape {pixels.shape} are not whole tokens of {side}")
        try:
            self._runner = self._runner or self._open()
            rows = self._runner.run(self._tower.inputs(pixels))
        except MemoryBudgetError as error:
            raise MemoryBudgetError(
                f"{self._choice.label} has no room for the vision tower and this image. Lower"
                " --image-tokens, close other programs, or choose another --vision-device."
            ) from error
        if not np.isfinite(rows).all():
            raise self._file.error(f"its tower gives values that are not numbers. {GET_AGAIN}")
        return rows

    def close(self) -> None:
        """Gives the device up, until the next image."""
        self._runner = None
        self._resources.close()

    def _open(self) -> TowerRunner:
        whole = Program(tuple(op for program in self._programs for op in program.ops))
        own = settings_for(self._choice.backend, self._settings, shared=False)
        device, wrong = open_checked(self._choice, own, whole)
        with ExitStack() as resources:
            resources.enter_context(device)
            lacking = [str(op) for op in whole.ops if str(op) in wrong or not device.supports(op)]
            if lacking or device.info.fixed_shapes:
                is_cpu = self._choice.backend == HOST_BACKEND
                raise UnavailableError(
                    f"{self._choice.label} cannot run the vision tower's"
                    f" {lacking[0] if lacking else 'shapes'}."
                    + (" Use another mmproj file." if is_cpu else " Leave out --vision-device.")
                )
            runner = resources.enter_context(closing(TowerRunner(device, *self._programs)))
            self._resources = resources.pop_all()
        return runner


def _check_all_are_used(file: ModelFile, programs: Sequence[Program], more: Sequence[str]) -> None:
    used = {weight.name for program in programs for weight in program.weights}
    if unused := sorted(file.weights.keys() - used - set(more)):
        raise file.error(
            f"esker's vision tower does not use the tensor {quoted(unused[0])}."
            " Use the mmproj file of the plain architecture."
        )
