"""Attention over a sequence's pages, and the indexer that makes it sparse."""

from dataclasses import dataclass, replace

import numpy as np

from ..errors import EskerError
from ..formats import ModelFile
from ..tensor import BLOCK_TOKENS, BlockKeyLayout, KVLayout, Tensor, Weight, ops
from ..tensor.operands import KV_GROUP
from .layers import Linear, RMSNorm, load_stacked, project
from .recurrent import Convolution
from .rope import Rope
from .trace import Rows, sigmoid


@dataclass(frozen=True)
class Indexer:
    """Picks the blocks of positions that a row attends to, by one small key for each."""

    query: Weight
    key: Weight
    query_norm: RMSNorm
    key_norm: RMSNorm
    block_mean: Convolution
    rope: Rope
    budget: int
    """In positions."""

    @classmethod
    def load(cls, file: ModelFile, block: str, rope: Rope, block_tokens: int) -> "Indexer":
        width, size = (
            file.integer(".embedding_length"),
            file.integer(".attention.indexer.key_length"),
        )
        heads = file.integer(".attention.indexer.head_count")
        budget = file.integer(".attention.indexer.top_k")
        if block_tokens != BLOCK_TOKENS or not budget or budget % BLOCK_TOKENS:
            raise file.error(
                f"its indexer picks {budget} positions in blocks of {block_tokens}."
                f" Use a model with whole blocks of {BLOCK_TOKENS}."
            )
        if size < 2 * rope.turns.shape[0]:
            raise file.error("the indexer's keys are narrower than the rope. Download it again.")
        key = file.weight(f"{block}.indexer.k_proj.weight", size, width)
        # As a filter, the mean keeps an unfinished block's keys in state that can roll back.
        mean = Weight.from_floats("indexer.mean", np.full((BLOCK_TOKENS, size), 1 / BLOCK_TOKENS))
        return cls(
            file.weight(f"{block}.indexer.q_proj.weight", heads * size, width),
            key,
            RMSNorm.load(file, f"{block}.indexer.q_norm", size),
            RMSNorm.load(file, f"{block}.indexer.k_norm", size),
            Convolution(mean, silu=False),
            replace(rope, head_size=size),
            budget,
        )

    def __call__(self, q: Rows, k: Rows) -> Tensor:
        """Takes the products of `query` and `key`."""
        trace = q.trace
        q = self.rope(self.query_norm(q))
        # Only a block's last row stores its key, which is rotated as the block's first.
        k = self.rope(self.key_norm(self.block_mean(k)), shift=1 - BLOCK_TOKENS)

        shape = BlockKeyLayout(0, k.width)
        layout = replace(shape, offset=trace.state.page.add(f"index.{trace.layer}", shape.nbytes))
        blocks = Tensor(min(self.budget, trace.context) // BLOCK_TOKENS + 1, np.int32)
        trace.emit(ops.StoreBlockKeys(k.tensor, *trace.place(), layout))
        trace.emit(ops.SelectBlocks(q.tensor, *trace.place(), layout, trace.context, blocks))
        return blocks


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
    gated: bool = False
    """`query` gives each head's query, then a gate for its result."""
    indexer: Indexer | None = None

    @classmethod
    def load(
        cls,
        file: ModelFile,
        block: str,
        rope: Rope,
        *,
        scale: float,
        head_norms: bool = False,
        gated: bool = False,
        indexer: Indexer | None = None,
    ) -> "Attention":
        width, size = file.integer(".embedding_length"), rope.head_size
        heads = file.integer(".attention.head_count")
        kv_heads = file.integer(".attention.head_count_kv", heads)
        if not kv_heads or heads % kv_heads:
            raise file.error(f"{heads} heads cannot share {kv_heads} KV heads. Download it again.")
        if not file.flag(".attention.causal", True):
            raise file.error("its attention looks ahead. Use a model that generates text.")
        heights = {"attn_q": heads * size * (1 + gated)}
        heights |= dict.fromkeys(("attn_k", "attn_v"), kv_heads * size)
        query, key, value = load_stacked(file, block, "attn_qkv", heights, width)
        return cls(
            query,
            key,
            value,
            Linear(file.weight(f"{block}.attn_output.weight", width, heads * size)),
            rope,
            scale,
            RMSNorm.load(file, f"{block}.attn_q_norm", size) if head_norms else None,
            RMSNorm.load(file, f"{block}.attn_k_norm", size) if head_norms else None,
            gated,
            indexer,
        )

    def __call__(self, x: Rows) -> Rows:
        size = self.rope.head_size
        indexing = (self.indexer.query, self.indexer.key) if self.indexer else ()
        q, k, v, *index = project(x, self.query, self.key, self.value, *indexing)
        gate = None
        if self.gated:
            heads = q.width // (2 * size)
            gate, q = (q.runs(heads, size, start=at, stride=2 * size) for at in (size, 0))
        q = self.rope(self.query_norm(q) if self.query_norm else q)
        k = self.rope(self.key_norm(k) if self.key_norm else k)
        attended = self._attend(q, k, v, self.indexer(*index) if self.indexer else None)
        return self.output(attended * sigmoid(gate) if gate else attended)

    def _attend(self, q: Rows, k: Rows, v: Rows, blocks: Tensor | None) -> Rows:
        trace, size = q.trace, self.rope.head_size
        shape = KVLayout(0, k.width // size, size, trace.kv_format)
        if shape.format != "f16" and size % KV_GROUP:
            raise EskerError(f"Heads of {size} cannot be kept as {shape.format}. Use --kv f16.")
        offset = trace.state.page.add(f"kv.{shape.format}.{trace.layer}", shape.nbytes)
        layout = replace(shape, offset=offset)
        trace.emit(ops.StoreKV(k.tensor, v.tensor, *trace.place(), layout))
        op = ops.Attention(q.tensor, *trace.place(), layout, self.scale, q.tensor.like(), blocks)
        return trace.emit(op)[0]
