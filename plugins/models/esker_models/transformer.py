"""The pre-norm block that several architectures share."""

from collections.abc import Callable
from dataclasses import dataclass

from esker.nn import MixtureOfExperts, RMSNorm, Rows


@dataclass(frozen=True)
class Block:
    attn_norm: RMSNorm
    mixer: Callable[[Rows], Rows]
    ffn_norm: RMSNorm
    experts: MixtureOfExperts
    residual_scale: float = 1.0

    def __call__(self, x: Rows) -> Rows:
        x = x + self.residual_scale * self.mixer(self.attn_norm(x))
        return x + self.residual_scale * self.experts(self.ffn_norm(x))
