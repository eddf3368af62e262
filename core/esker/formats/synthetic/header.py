"""A published build as its header would describe it, for planning with no file."""

from pathlib import Path

import numpy as np

from ...tensor import Weight
from ..model_file import ModelFile
from .builds import Build, Cuts


def header_of(build: Build) -> ModelFile:
    """Its weights are zeros that take no memory."""
    weights = {}
    for name, kind, shape in build.tensors(Cuts()):
        row = np.zeros(kind.nbytes(shape[-1]), np.uint8)
        weights[name] = Weight(name, kind, shape, np.broadcast_to(row, (*shape[:-1], len(row))))
    metadata = {key: np.asarray(value).tolist() for key, value in build.metadata(Cuts()).items()}
    return ModelFile(Path(str(build)), metadata, weights)
