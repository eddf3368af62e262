"""The layers whose memory of earlier tokens is of a fixed size."""

from dataclasses import dataclass, replace

from ..formats import ModelFile
from ..tensor import Weight, ops
from .trace import Rows


@dataclass(frozen=True)
class Convolution:
    """A causal filter for each column."""

    taps: Weight
    dilation: int = 1
    silu: bool = True

    @classmethod
    def load(
        cls, file: ModelFile, name: str, width: int, taps: int, dilation: int = 1
    ) -> "Convolution":
        weight = file.weight(f"{name}.weight", width, taps)
        if taps < 2:
            raise file.error(f"{weight.name} has fewer than two taps. Download it again.")
        return cls(Weight.from_floats(weight.name, weight.decode().T), dilation)

    def __call__(self, x: Rows) -> Rows:
        return self.split(x, x.width)[0]

    def split(self, x: Rows, *widths: int) -> list[Rows]:
        """Its result, cut into parts of these widths."""
        trace, outs = x.trace, tuple(map(x.tensor.like, widths))
        where = *trace.place(), trace.input("settled")
        op = ops.Convolution(x.tensor, *where, self.taps, self.dilation, self.silu, 0, outs)
        offset = trace.state.recurrent.add(f"{self.taps.name}.{trace.layer}", op.state_bytes)
        return trace.emit(replace(op, offset=offset))


@dataclass(frozen=True)
class DeltaRule:
    """A matrix per value head that decays, and learns to map each key to its value.

    With q and k scaled to length 1, for each row:

        S *= exp(decay_rate * softplus(alpha + decay_bias))
        S += sigmoid(beta) * k (v - S'k)'
        out = S'q / sqrt(head_size)
    """

    decay_rate: Weight
    decay_bias: Weight
    head_size: int

    def __call__(self, q: Rows, k: Rows, v: Rows, alpha: Rows, beta: Rows) -> Rows:
        trace = q.trace
        rule = ops.DeltaRule(
            q.tensor,
            k.tensor,
            v.tensor,
            alpha.tensor,
            beta.tensor,
            *trace.place(),
            trace.input("settled"),
            self.decay_rate,
            self.decay_bias,
            self.head_size,
            offset=0,
            out=v.tensor.like(),
        )
        offset = trace.state.recurrent.add(f"delta.{trace.layer}", rule.state_bytes)
        return trace.emit(replace(rule, offset=offset))[0]
