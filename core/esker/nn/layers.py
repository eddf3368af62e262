"""The layers without state."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from ..formats import ModelFile
from ..tensor import Tensor, Weight, ops
from .trace import IMAGE_ROWS, IS_IMAGE, Rows, Trace


@dataclass(frozen=True)
class Embedding:
    weight: Weight
    scale: float = 1.0
    streams: int = 1
    """The residual starts as this many copies."""

    @property
    def width(self) -> int:
        return self.streams * self.weight.shape[1]

    def __call__(self, trace: Trace) -> Rows:
        out = Tensor(self.weight.shape[1])
        (x,) = trace.emit(ops.Embed(trace.input("tokens"), self.weight, self.scale, out))
        if trace.reads_images:
            rows = trace.input(IMAGE_ROWS, out.width, np.float32)
            (x,) = trace.emit(ops.Splice(out, rows, trace.input(IS_IMAGE), out.like()))
        return x if self.streams == 1 else x.runs(self.streams, x.width, stride=0)


@dataclass(frozen=True)
class RMSNorm:
    """A weight shorter than the input normalises each head on its own."""

    weight: Weight
    epsilon: float

    @classmethod
    def load(cls, file: ModelFile, name: str, width: int, streams: int = 1) -> "RMSNorm":
        """Each of several streams is normalised on its own, and has its own weights."""
        weight = file.weight(f"{name}.weight", streams * width)
        epsilon = file.number(".attention.layer_norm_rms_epsilon")
        if epsilon < 0:
            raise file.error("the norms' epsilon is negative. Download or convert it again.")
        gains = weight.decode() if streams == 1 else weight.decode().reshape(streams, width)
        return cls(Weight.from_floats(weight.name, gains), epsilon)

    def __call__(self, x: Rows) -> Rows:
        return x.trace.emit(ops.RmsNorm(x.tensor, self.weight, self.epsilon, x.tensor.like()))[0]


@dataclass(frozen=True)
class Linear:
    weight: Weight
    scale: float = 1.0

    def __call__(self, x: Rows) -> Rows:
        return project(x, self.weight, scale=self.scale)[0]


def project(x: Rows, *weights: Weight, scale: float = 1.0) -> list[Rows]:
    """Several projections of one input, as one op."""
    outs = tuple(x.tensor.like(weight.shape[0]) for weight in weights)
    return x.trace.emit(ops.MatMul(x.tensor, weights, scale, outs, x.trace.is_wide_for(weights)))


def load_stacked(
    file: ModelFile, block: str, fused: str, heights: Mapping[str, int], width: int
) -> list[Weight]:
    """Matrices of these names and heights, which a file may also hold as one, in this order."""
    if (name := f"{block}.{fused}.weight") not in file.weights:
        return [file.weight(f"{block}.{part}.weight", n, width) for part, n in heights.items()]
    return file.weight(name, sum(heights.values()), width).split(list(heights.values()))


def load_floats(file: ModelFile, name: str, *shape: int) -> Weight:
    """As float32, whatever the file holds."""
    return Weight.from_floats(name, file.weight(name, *shape).decode())
