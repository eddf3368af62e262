"""The op set. `reference` defines each op; `tolerance` is how far a device may stray from it.

A row whose position is negative is dead: it is padding, may hold NaN, routes nowhere and changes
no state. A sequence's live rows are adjacent, and in order of position. NaN in a live row reaches
its output.
"""

from collections.abc import Iterator
from dataclasses import dataclass, fields
from functools import cached_property
from typing import Any, ClassVar

import numpy as np

from .blocks import BlockType
from .operands import PAGES, STATES, BlockKeyLayout, ExpertBank, Extent, KVLayout, Table, Tensor
from .weight import Weight

ACTIVATION_BLOCK = 32
"""Activations that meet a quantised weight become int8, with a scale per this many values.

In a wide op they are used as they are, to within WIDE_TOLERANCE. Two int8 terms are enough.
"""
WIDE_TOLERANCE = 1e-7


@dataclass(frozen=True, eq=False)
class Op:
    writes: ClassVar[tuple[str, ...]] = ("out",)
    """The fields that name its results."""
    tolerance: ClassVar[float] = 1e-10
    """Normalised squared error."""
    recurrent: ClassVar[bool] = False
    """Whether it changes state that can only be committed by running it again."""
    state: ClassVar[Table | None] = None
    """The table through which it finds a sequence's state: PAGES or STATES."""

    def _operands(self, written: bool) -> Iterator[Any]:
        for name in (f.name for f in fields(self) if (f.name in self.writes) == written):
            value = getattr(self, name)
            yield from value if isinstance(value, tuple) else (value,)

    @cached_property
    def inputs(self) -> list[Tensor]:
        return [value for value in self._operands(False) if isinstance(value, Tensor)]

    @cached_property
    def outputs(self) -> list[Tensor]:
        return list(self._operands(True))

    @cached_property
    def per_output(self) -> bool:
        """Whether it writes on the OUTPUTS extent, and so is left out of a launch with none."""
        return any(tensor.extent is Extent.OUTPUTS for tensor in self.outputs)

    @cached_property
    def constants(self) -> list[Weight]:
        """Its dense weights. Experts are reached through the EXPERTS table instead."""
        return [value for value in self._operands(False) if isinstance(value, Weight)]

    def __str__(self) -> str:
        types = dict.fromkeys(weight.type.name for weight in self.constants)
        return " ".join([type(self).__name__, *types, *["wide"] * is_wide(self)])


@dataclass(frozen=True, eq=False)
class Embed(Op):
    """out = scale * weight[token]."""

    tokens: Tensor
    weight: Weight
    scale: float
    out: Tensor


@dataclass(frozen=True, eq=False)
class DecodeRows(Op):
    """Each row of `blocks` holds out.width weights of this type, then padding to 16 bytes."""

    blocks: Tensor
    type: BlockType
    out: Tensor

    def __str__(self) -> str:
        return f"DecodeRows {self.type.name}"


@dataclass(frozen=True, eq=False)
class RmsNorm(Op):
    """Normalises each run of `length` columns, such as a head.

    The F32 weight is [length] for every run alike, or [runs, length].
    """

    x: Tensor
    weight: Weight
    epsilon: float
    out: Tensor

    @property
    def length(self) -> int:
        return self.weight.shape[-1]

    @property
    def gains(self) -> int:
        """After how many runs the weights repeat."""
        return self.weight.shape[0] if len(self.weight.shape) == 2 else 1


@dataclass(frozen=True, eq=False)
class LayerNorm(Op):
    """Gives a row a mean of 0 and a variance of 1, then applies the F32 weight and bias."""

    x: Tensor
    weight: Weight
    bias: Weight
    epsilon: float
    out: Tensor


@dataclass(frozen=True, eq=False)
class Bias(Op):
    """out = x + the F32 bias, and with `gelu` that through GELU in its tanh form."""

    x: Tensor
    bias: Weight
    gelu: bool
    out: Tensor


@dataclass(frozen=True, eq=False)
class MatMul(Op):
    """outs[i] = scale * x @ weights[i].T. The weights share one rounding of x."""

    writes = ("outs",)
    tolerance = 1e-5

    x: Tensor
    weights: tuple[Weight, ...]
    scale: float
    outs: tuple[Tensor, ...]
    wide: bool = False


@dataclass(frozen=True, eq=False)
class Add(Op):
    """out = x + scale * branch."""

    x: Tensor
    branch: Tensor
    scale: float
    out: Tensor


@dataclass(frozen=True, eq=False)
class Gate(Op):
    """out = x * sigmoid(gate), or with `silu` x * gate * sigmoid(gate)."""

    x: Tensor
    gate: Tensor
    silu: bool
    out: Tensor


@dataclass(frozen=True, eq=False)
class TakeRuns(Op):
    """Run i of `out` is the `length` columns of x from start + i * stride."""

    x: Tensor
    start: int
    length: int
    stride: int
    out: Tensor


@dataclass(frozen=True, eq=False)
class Splice(Op):
    """out = `rows` where `chosen` is not 0, repeated over the streams of x. Elsewhere out = x.

    The side that is not taken may hold NaN.
    """

    x: Tensor
    rows: Tensor
    chosen: Tensor
    out: Tensor


@dataclass(frozen=True, eq=False)
class MixStreams(Op):
    """out = the mean of streams * sigmoid(gates) over the streams, each as wide as `out`."""

    streams: Tensor
    gates: Tensor
    out: Tensor


@dataclass(frozen=True, eq=False)
class Inject(Op):
    """out[s] = streams[s] + scale * sigmoid(strengths[s]) * branch, for each stream s."""

    streams: Tensor
    branch: Tensor
    strengths: Tensor
    scale: float
    out: Tensor


@dataclass(frozen=True, eq=False)
class MatchStreams(Op):
    """out[s] = sigmoid(sign(a) * sqrt(max(|a|, 1e-6))) * value, for each stream s.

    a = keys[s] . queries[s] / sqrt(value.width).
    """

    tolerance = 1e-8

    keys: Tensor
    queries: Tensor
    value: Tensor
    out: Tensor


@dataclass(frozen=True, eq=False)
class Rope(Op):
    """Rotates the first len(turns) pairs of each head, and multiplies them by `gain`.

    Pair j makes (position + shift) * turns[j] full turns. It is columns 2j and 2j + 1 if
    `adjacent`, else j and j + len(turns). Its position is the column of `positions` that the F32
    axes[j] names, or else the first.
    """

    tolerance = 1e-9

    x: Tensor
    positions: Tensor
    turns: Weight
    head_size: int
    adjacent: bool
    out: Tensor
    gain: float = 1.0
    shift: int = 0
    axes: Weight | None = None


@dataclass(frozen=True, eq=False)
class StoreKV(Op):
    """Writes each row's keys and values into its sequence's page, in the layout's format."""

    writes = ()
    state = PAGES

    keys: Tensor
    values: Tensor
    positions: Tensor
    sequences: Tensor
    layout: KVLayout

    def __str__(self) -> str:
        return f"StoreKV {self.layout.format}"


@dataclass(frozen=True, eq=False)
class StoreBlockKeys(Op):
    """A row at the last position of a block writes that block's key, rounded to float16."""

    writes = ()
    state = PAGES

    keys: Tensor
    positions: Tensor
    sequences: Tensor
    layout: BlockKeyLayout


@dataclass(frozen=True, eq=False)
class SelectBlocks(Op):
    """The best out.width - 1 of the blocks that end at or before the row's position.

    A block scores the sum over query heads of max(0, query . its key), in which NaN counts as 0.
    Ties go to the lower block. `out` has them in ascending order, then the row's unfinished block
    if there is one, then -1. Positions lie below `context`.
    """

    state = PAGES

    queries: Tensor
    positions: Tensor
    sequences: Tensor
    layout: BlockKeyLayout
    context: int
    out: Tensor


@dataclass(frozen=True, eq=False)
class Attention(Op):
    """Attends to the stored positions up to the row's own. Query heads share KV heads in runs.

    With `blocks`, as SelectBlocks gives them, it sees only the positions in those.
    """

    tolerance = 1e-5
    state = PAGES

    queries: Tensor
    positions: Tensor
    sequences: Tensor
    layout: KVLayout
    scale: float
    out: Tensor
    blocks: Tensor | None = None

    def __str__(self) -> str:
        return " ".join(["Attention", self.layout.format, *["sparse"] * bool(self.blocks)])


@dataclass(frozen=True, eq=False)
class FullAttention(Op):
    """Each head of each row attends to all the rows of the launch, which are one image's patches.

    So this op alone has no dead rows, and lets a window's rows depend on each other.
    """

    tolerance = Attention.tolerance

    queries: Tensor
    keys: Tensor
    values: Tensor
    head_size: int
    scale: float
    out: Tensor


@dataclass(frozen=True, eq=False)
class Convolution(Op):
    """A causal filter per column: F32 `taps` is [count, x.width], the oldest first.

    Taps lie `dilation` positions apart, and positions before 0 read as zeros. The result, through
    SiLU if `silu`, is cut into `outs`. The state at `offset` is float32 [reach, x.width], where
    each `settled` row leaves its x in row position % reach. Such rows come before the others.
    """

    writes = ("outs",)
    recurrent = True
    state = STATES

    x: Tensor
    positions: Tensor
    sequences: Tensor
    settled: Tensor
    taps: Weight
    dilation: int
    silu: bool
    offset: int
    outs: tuple[Tensor, ...]

    @property
    def reach(self) -> int:
        return (self.taps.shape[0] - 1) * self.dilation

    @property
    def state_bytes(self) -> int:
        return self.reach * self.x.row_bytes


@dataclass(frozen=True, eq=False)
class DeltaRule(Op):
    """The gated delta rule, on float32 [value heads, size (key), size (value)] at `offset`.

    Position 0 starts from zeros. The state is stored as of a sequence's last row that is
    `settled`; such rows come before its others. Value head j uses key head j mod key heads.
    """

    tolerance = 1e-8
    recurrent = True
    state = STATES

    queries: Tensor
    keys: Tensor
    values: Tensor
    alpha: Tensor
    beta: Tensor
    positions: Tensor
    sequences: Tensor
    settled: Tensor
    decay_rate: Weight
    decay_bias: Weight
    head_size: int
    offset: int
    out: Tensor

    @property
    def state_bytes(self) -> int:
        return self.values.width * self.head_size * 4


@dataclass(frozen=True, eq=False)
class Route(Op):
    """The best ids.width experts, best first, ties to the lower id, and their softmax weights.

    A dead row gets ids of -1 and weights of 0. A NaN logit ranks first, as infinity.
    """

    writes = ("ids", "weights")

    logits: Tensor
    positions: Tensor
    ids: Tensor
    weights: Tensor


@dataclass(frozen=True, eq=False)
class ResidentRoute(Op):
    """Route, but each of `ranks` in turn whose expert EXPERTS lacks gives way to the best unchosen
    one that it has, if their logits' float32 difference is at most `margin`.

    The weights are those of the final set, to 2 ulp. swaps = `swaps_before` + the row's own.
    """

    writes = ("ids", "weights", "swaps")

    logits: Tensor
    positions: Tensor
    table: Table
    ranks: range
    margin: float
    swaps_before: Tensor | None
    ids: Tensor
    weights: Tensor
    swaps: Tensor


@dataclass(frozen=True, eq=False)
class ExpertRows(Op):
    """out[row, choice] = down @ (silu(gate @ x) * (up @ x)), with out as [rows, top_k, hidden].

    Leaves `out` as it is where the id is negative or EXPERTS says that the expert is absent.
    """

    tolerance = 1e-4

    x: Tensor
    ids: Tensor
    bank: ExpertBank
    out: Tensor

    def __str__(self) -> str:
        types = dict.fromkeys(type.name for type in self.bank.types)
        return " ".join(["ExpertRows", *types, *["wide"] * self.bank.wide])


def is_wide(op: Op) -> bool:
    return op.bank.wide if isinstance(op, ExpertRows) else isinstance(op, MatMul) and op.wide


@dataclass(frozen=True, eq=False)
class Combine(Op):
    """out = the sum of weights[choice] * rows[choice], in routing order."""

    rows: Tensor
    weights: Tensor
    out: Tensor


@dataclass(frozen=True, eq=False)
class SelectRows(Op):
    """out[i] = x[index[i]]: from the step's rows to those that want logits."""

    x: Tensor
    index: Tensor
    out: Tensor


SAMPLER = np.dtype(
    [
        ("temperature", "f4"),
        ("top_k", "i4"),
        ("top_p", "f4"),
        ("min_p", "f4"),
        ("key", "u4", 2),
        ("adjustments", "i4"),
        ("masked", "i4"),
    ]
)
ADJUSTMENT = np.dtype([("token", "i4"), ("divisor", "f4"), ("shift", "f4")])
MAX_ADJUSTMENTS = 2048


@dataclass(frozen=True, eq=False)
class Sample(Op):
    """Picks a token per row, or -1 if the row holds NaN or +infinity or allows no token.

    A row of `settings` is a SAMPLER. It counts the ADJUSTMENTs in the same row of `adjustments`,
    which name each token at most once. If it is `masked`, minus infinity is then added to each
    token whose bit is clear in that row of `masks`, which has a word for every 32 tokens.
    """

    logits: Tensor
    settings: Tensor
    adjustments: Tensor
    masks: Tensor
    out: Tensor
