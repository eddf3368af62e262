"""The layers through which tokens see earlier ones."""

from dataclasses import dataclass, replace

import numpy as np

from ..formats import ModelFile
from ..tensor import Weight, ops
from ..tensor.operands import KVLayout
from .layers import Linear, RMSNorm, project
from .trace import Rows

_LARGEST_HEAD = 1 << 16


@dataclass(frozen=True)
class Rope:
    turns: Weight
    head_size: int
    adjacent: bool

    @classmethod
    def load(cls, file: ModelFile, head_size: int, *, adjacent: bool) -> "Rope":
        """`adjacent` pairs column 2j with 2j + 1, rather than the two halves."""
        scaling = file.text(".rope.scaling.type", "linear")  # a factor alone scales linearly
        factor = file.number(".rope.scaling.factor", file.number(".rope.scale_linear", 0.0))
        if scaling != "none" and (scaling != "linear" or factor not in (0, 1)):
            raise file.error("rope scaling is not supported. Use a build without it.")
        if not 0 < head_size <= _LARGEST_HEAD:
            raise file.error(f"a head size of {head_size} is impossible. Download it again.")
        columns = file.integer(".rope.dimension_count", head_size)
        base = file.number(".rope.freq_base")
        if not 0 < columns <= head_size or columns % 2 or base < 1:
            raise file.error("the rope's base or width is impossible. Download it again.")
        turns = base ** -(np.arange(0, columns, 2) / columns) / (2 * np.pi)
        return cls(Weight.from_floats("rope.turns", turns), head_size, adjacent)

    def __call__(self, x: Rows) -> Rows:
        positions, out = x.trace.input("positions"), x.tensor.like()
        rope = ops.Rope(x.tensor, positions, self.turns, self.head_size, self.adjacent, out)
        return x.trace.emit(rope)[0]


@dataclass(frozen=True)
class Attention:
    query: Weight
    key: Weight
    value: Weight
    output: Linear
    rope: Rope
    scale: float
    query_norm: RMSNorm | None = None
    key_norm: RMSNorm | None = None

    @classmethod
    def load(
        cls, file: ModelFile, block: str, rope: Rope, *, scale: float, head_norms: bool = False
    ) -> "Attention":
        width, size = file.integer(".embedding_length"), rope.head_size
        heads = file.integer(".attention.head_count")
        kv_heads = file.integer(".attention.head_count_kv", heads)
        if not kv_heads or heads % kv_heads:
            raise file.error(f"{heads} heads cannot share {kv_heads} KV heads. Download it again.")
        return cls(
            file.weight(f"{block}.attn_q.weight", heads * size, width),
            file.weight(f"{block}.attn_k.weight", kv_heads * size, width),
            file.weight(f"{block}.attn_v.weight", kv_heads * size, width),
            Linear(file.weight(f"{block}.attn_output.weight", width, heads * size)),
            rope,
            scale,
            RMSNorm.load(file, f"{block}.attn_q_norm", size) if head_norms else None,
            RMSNorm.load(file, f"{block}.attn_k_norm", size) if head_norms else None,
        )

    def __call__(self, x: Rows) -> Rows:
        trace, size = x.trace, self.rope.head_size
        q, k, v = project(x, self.query, self.key, self.value)
        q = self.rope(self.query_norm(q) if self.query_norm else q)
        k = self.rope(self.key_norm(k) if self.key_norm else k)

        shape = KVLayout(0, k.tensor.width // size, size)
        layout = replace(shape, offset=trace.state.page.add(f"kv.{trace.layer}", shape.nbytes))
        where = trace.input("positions"), trace.input("sequences")
        trace.emit(ops.StoreKV(k.tensor, v.tensor, *where, layout))
        attention = ops.Attention(q.tensor, *where, layout, self.scale, q.tensor.like())
        return self.output(trace.emit(attention)[0])


@dataclass(frozen=True)
class DeltaRule:
    """A matrix per value head that decays, and learns to map each key to its value."""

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
            trace.input("positions"),
            trace.input("sequences"),
            trace.input("settled"),
            self.decay_rate,
            self.decay_bias,
            self.head_size,
            offset=0,
            out=v.tensor.like(),
        )
        offset = trace.state.recurrent.add(f"delta.{trace.layer}", rule.state_bytes)
        return trace.emit(replace(rule, offset=offset))[0]
