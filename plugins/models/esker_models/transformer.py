"""The pre-norm block that several architectures share."""

from dataclasses import dataclass

from esker.nn import Attention, MixtureOfExperts, RMSNorm, Rows


@dataclass(frozen=True)
class Block:
    attn_norm: RMSNorm
    attention: Attention
    ffn_norm: RMSNorm
    experts: MixtureOfExperts
    residual_scale: float = 1.0

    def __call__(self, x: Rows) -> Rows:
        x = x + self.residual_scale * self.attention(self.attn_norm(x))
        return x + self.residual_scale * self.experts(self.ffn_norm(x))
