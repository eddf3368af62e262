"""The published builds, from their headers alone."""

from functools import cache
from pathlib import Path

import numpy as np

from esker.formats import ModelFile
from esker.formats.synthetic import Cuts, find_build
from esker.hooks.registry import find_architecture
from esker.nn.model import build_model
from esker.tensor import Weight


@cache
def header_only(name):
    build, weights = find_build(name), {}
    for tensor, kind, shape in build.tensors(Cuts()):
        row = np.zeros(kind.nbytes(shape[-1]), np.uint8)
        weights[tensor] = Weight(tensor, kind, shape, np.broadcast_to(row, (*shape[:-1], len(row))))
    metadata = {key: np.asarray(value).tolist() for key, value in build.metadata(Cuts()).items()}
    file = ModelFile(Path(name), metadata, weights)
    return build_model(find_architecture(file), file)
