"""The layers without state."""

from dataclasses import dataclass

from ..formats import ModelFile
from ..tensor import Tensor, Weight, ops
from .trace import Rows, Trace


@dataclass(frozen=True)
class Embedding:
    weight: Weight
    scale: float = 1.0

    def __call__(self, trace: Trace) -> Rows:
        out = Tensor(self.weight.shape[1])
        return trace.emit(ops.Embed(trace.input("tokens"), self.weight, self.scale, out))[0]


@dataclass(frozen=True)
class RMSNorm:
    """A weight shorter than the input normalises each head on its own."""

    weight: Weight
    epsilon: float

    @classmethod
    def load(cls, file: ModelFile, name: str, width: int) -> "RMSNorm":
        weight = file.weight(f"{name}.weight", width)
        epsilon = file.number(".attention.layer_norm_rms_epsilon")
        if epsilon < 0:
            raise file.error("the norms' epsilon is negative. Download or convert it again.")
        return cls(Weight.from_floats(weight.name, weight.decode()), epsilon)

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
    return x.trace.emit(ops.MatMul(x.tensor, weights, scale, outs))
