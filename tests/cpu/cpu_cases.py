"""Random one-op Programs, and a rig that runs them with every operand against a forbidden page."""

import ctypes
import mmap
from dataclasses import dataclass, field, replace

import numpy as np

from esker.tensor import (
    BLOCK_TOKENS,
    BLOCK_TYPES,
    EXPERTS,
    MAX_SEQUENCES,
    PAGE_TOKENS,
    PAGES,
    STATES,
    WORKSPACE,
    Bindings,
    ExpertBank,
    Extent,
    Program,
    Tensor,
    Weight,
    kv,
    ops,
)
from esker.tensor.operands import BlockKeyLayout, KVLayout
from esker_conformance.weights import TYPES
from esker_conformance.weights import random_weight as unfenced_weight


def fenced(values):
    """A copy whose last byte is followed by a page that faults when touched."""
    size = -(-values.nbytes // mmap.PAGESIZE) * mmap.PAGESIZE
    memory = np.frombuffer(mmap.mmap(-1, size + mmap.PAGESIZE), np.uint8)
    fence = ctypes.c_void_p(memory.ctypes.data + size)
    assert ctypes.CDLL(None).mprotect(fence, ctypes.c_size_t(mmap.PAGESIZE), 0) == 0
    copy = memory[size - values.nbytes : size].view(values.dtype).reshape(values.shape)
    copy[...] = values
    return copy


def random_weight(rng, name, *shape):
    weight = unfenced_weight(rng, name, *shape)
    return replace(weight, data=fenced(weight.data))


@dataclass
class Case:
    rows: int
    ops: tuple = ()
    values: dict = field(default_factory=dict)
    tables: dict = field(default_factory=dict)
    pools: dict = field(default_factory=dict)
    """For PAGES or STATES: the memory, and the entry of the table that points at each piece."""

    def given(self, values, extent=Extent.ROWS):
        values = np.asarray(values).reshape(self.rows, -1)
        dtype = np.float32 if values.dtype.kind == "f" else np.int32
        tensor = Tensor(values.shape[1], dtype, extent)
        self.values[tensor] = values.astype(dtype)
        return tensor

    def only_rows(self, first, end):
        values = {tensor: rows[first:end] for tensor, rows in self.values.items()}
        return replace(self, rows=end - first, values=values)

    def run(self, device):
        """Every result, then every pool."""
        program = Program(self.ops, rows=self.rows)
        assert all(device.supports(op) for op in self.ops)
        results = {
            tensor: fenced(np.full((self.rows, tensor.width), 7, tensor.dtype))
            for op in self.ops
            for tensor in op.outputs
        }
        arrays = results | {key: fenced(v) for key, v in (self.values | self.tables).items()}
        arrays |= {weight: weight.data for weight in program.weights}
        arrays[WORKSPACE.name] = fenced(np.full(device.workspace(program), 255, np.uint8))
        pools = []
        for name, (memory, entries) in self.pools.items():
            pools.append(fenced(memory))
            arrays[name] = np.zeros(max(entries) + 1, np.uint64)
            arrays[name][entries] = [piece.ctypes.data for piece in pools[-1]]
        bindings = Bindings({key: array.ctypes.data for key, array in arrays.items()})
        device.compile(program, bindings).launch(self.rows, min(self.rows, 32))
        return [*results.values(), *pools]


def matmul(rng, rows, names, columns=None):
    case = Case(rows)
    columns = columns or max(8, *(TYPES[name].block_size for name in names)) * 7
    weights = tuple(random_weight(rng, name, n, columns) for name in names for n in (75, 3))
    x = case.given(rng.normal(size=(rows, columns)))
    case.ops = (ops.MatMul(x, weights, 0.5, tuple(Tensor(w.shape[0]) for w in weights)),)
    return case


def experts(rng, rows, names):
    case = Case(rows)
    hidden, width = (max(8, TYPES[name].block_size) * 3 for name in names[1:])
    gate, up = (random_weight(rng, name, 4, width, hidden) for name in names[:2])
    bank = ExpertBank(gate, up, random_weight(rng, names[2], 4, hidden, width), top_k=3)
    case.tables[EXPERTS.name] = bank.host_addresses()
    case.tables[EXPERTS.name][2] = 0
    ids = case.given([rng.permutation(5)[:3] - 1 for _ in range(rows)])
    x = case.given(rng.normal(size=(rows, hidden)))
    case.ops = (ops.ExpertRows(x, ids, bank, Tensor(3 * hidden)),)
    return case


def skewed_experts(rng, favourite_rows, others):
    """Each of the others gets one row."""
    case = Case(favourite_rows + others)
    bank = ExpertBank(*(random_weight(rng, "Q8_0", 1 + others, 64, 64) for _ in range(3)), top_k=1)
    case.tables[EXPERTS.name] = bank.host_addresses()
    ids = case.given([*range(others, 0, -1)] + [0] * favourite_rows)
    x = case.given(rng.normal(size=(case.rows, 64)))
    case.ops = (ops.ExpertRows(x, ids, bank, Tensor(64)),)
    return case


def give_pages(case, layout, positions, sequences, fill):
    """`fill(page, tokens)` writes what came before the rows. The rest of a page holds NaN."""
    pages, entries = [], []
    for sequence in set(sequences):
        written = min(p for p, s in zip(positions, sequences, strict=True) if s == sequence)
        for page in range(max(positions) // PAGE_TOKENS + 1):
            pages.append(np.full(layout.nbytes, 255, np.uint8))
            if (tokens := min(PAGE_TOKENS, written - page * PAGE_TOKENS)) > 0:
                fill(pages[-1], tokens)
            entries.append(page * MAX_SEQUENCES + sequence)
    case.pools[PAGES.name] = np.array(pages), entries
    return case.given(positions), case.given(sequences), layout


def some_blocks(rng, position, budget):
    complete, rest = divmod(position + 1, BLOCK_TOKENS)
    blocks = [*np.sort(rng.permutation(complete)[:budget]), *[complete] * bool(rest)]
    return blocks + [-1] * (budget + 1 - len(blocks))


def attention(rng, positions, sequences, size, group, format="f16", budget=0):
    case, layout = Case(len(positions)), KVLayout(0, 2, size, format)

    def fill(page, tokens):
        for side in (kv.KEYS, kv.VALUES):
            kv.write(layout, page, side, slice(tokens), rng.normal(size=(2, tokens, size)))

    where = give_pages(case, layout, positions, sequences, fill)
    blocks = case.given([some_blocks(rng, at, budget) for at in positions]) if budget else None
    keys, values, queries = (
        case.given(rng.normal(size=(case.rows, heads * size))) for heads in (2, 2, 2 * group)
    )
    attend = ops.Attention(queries, *where, 2 / size**0.5, queries.like(), blocks)
    case.ops = (ops.StoreKV(keys, values, *where), attend)
    return case


def selection(rng, positions, sequences, heads, budget):
    """On small whole numbers, whose sums are exact in any order."""
    case, layout = Case(len(positions)), BlockKeyLayout(0, 32)

    def fill(page, tokens):
        keys = page.view(np.float16)[: tokens // BLOCK_TOKENS * 32]
        keys[:] = rng.integers(-9, 10, len(keys))

    where = give_pages(case, layout, positions, sequences, fill)
    keys, queries = (case.given(rng.integers(-9, 10, (case.rows, 32 * n)) / 1) for n in (1, heads))
    select = ops.SelectBlocks(queries, *where, max(positions) + 1, Tensor(budget + 1, np.int32))
    case.ops = (ops.StoreBlockKeys(keys, *where), select)
    return case


def convolution(rng, positions, sequences, settled, dilation):
    case, widths = Case(len(positions)), (3, 1100)
    state = rng.normal(size=(3, 3 * dilation, sum(widths))).astype(np.float32)
    case.pools[STATES.name] = state, [0, 1, 63]
    x = case.given(rng.normal(size=(case.rows, sum(widths))))
    where = [case.given(column) for column in (positions, sequences, settled)]
    taps = random_weight(rng, "F32", 4, sum(widths))
    case.ops = (ops.Convolution(x, *where, taps, dilation, True, 0, tuple(map(Tensor, widths))),)
    return case


def streams(rng, rows):
    """Of a width that is no whole number of vectors."""
    case = Case(rows)
    x, y, branch, strengths = (
        case.given(rng.normal(0, 3, (rows, width))) for width in (3 * 37, 3 * 37, 37, 3)
    )
    stored = np.zeros((rows, 192), np.uint8)
    stored[:, :180] = random_weight(rng, "IQ4_NL", rows, 320).data
    case.ops = (
        *(ops.Gate(x, y, silu, x.like()) for silu in (False, True)),
        ops.MixStreams(x, y, branch.like()),
        ops.Inject(x, branch, strengths, 2, x.like()),
        ops.MatchStreams(x, y, branch, x.like()),
        ops.RmsNorm(x, random_weight(rng, "F32", 3, 37), 1e-6, x.like()),
        ops.TakeRuns(x, 30, 7, 37, Tensor(21)),
        ops.DecodeRows(case.given(stored.view(np.int32)), TYPES["IQ4_NL"], Tensor(320)),
    )
    return case


def delta_rule(rng, positions, sequences, settled, size):
    case = Case(len(positions))
    case.pools[STATES.name] = rng.normal(size=(3, 4, size, size)).astype(np.float32), [0, 1, 63]
    widths = (2 * size, 2 * size, 4 * size, 4, 4)
    floats = [case.given(rng.normal(size=(case.rows, width))) for width in widths]
    where = [case.given(column) for column in (positions, sequences, settled)]
    decay = [Weight.from_floats("decay", v) for v in (-rng.random(4), rng.normal(size=4))]
    case.ops = (ops.DeltaRule(*floats, *where, *decay, size, 0, Tensor(4 * size)),)
    return case


def light_ops(rng, rows):
    case = Case(rows)
    x, y = (case.given(rng.normal(size=(rows, 3 * 72))) for _ in range(2))
    positions = case.given(rng.integers(-50_000, 250_000, rows))
    turns = Weight.from_floats("turns", 0.16 * 0.7 ** np.arange(30))
    places, chosen = case.given(rng.integers(0, 999, (rows, 3))), case.given(np.arange(rows) % 2)
    axes = Weight.from_floats("axes", np.arange(30) % 3)
    logits = case.given(rng.integers(0, 9, (rows, 37)) / 2)
    norms = [Weight.from_floats("norm", rng.normal(size=size)) for size in (72, 216)]
    tokens = case.given(rng.integers(0, 5, rows))
    embeddings = [random_weight(rng, t.name, 5, max(8, t.block_size) * 19) for t in BLOCK_TYPES]
    case.ops = (
        *(ops.Embed(tokens, weight, 12, Tensor(weight.shape[1])) for weight in embeddings),
        *(ops.RmsNorm(x, weight, 1e-6, x.like()) for weight in norms),
        *(ops.Rope(x, positions, turns, 72, adjacent, x.like()) for adjacent in (False, True)),
        ops.Rope(x, places, turns, 72, False, x.like(), axes=axes),
        ops.Splice(x, case.given(rng.normal(size=(rows, 72))), chosen, x.like()),
        ops.LayerNorm(x, norms[1], norms[1], 1e-6, x.like()),
        *(ops.Bias(x, norms[1], gelu, x.like()) for gelu in (False, True)),
        ops.Add(x, y, 0.22, x.like()),
        ops.Route(logits, positions, Tensor(5, np.int32), Tensor(5)),
        ops.Combine(x, case.given(rng.random((rows, 3))), Tensor(72)),
        ops.SelectRows(x, case.given(rng.permutation(rows)), x.like()),
    )
    return case


def sample(rng, logits):
    case = Case(len(logits))
    settings = np.zeros(case.rows, ops.SAMPLER)
    choices = {
        "temperature": [0, 0.3, 1, 5],
        "top_k": [0, 0, 1, 3, 40, 900, 2**31 - 1],
        "top_p": [1, 1, 0.97, 0.6, 0],
        "min_p": [0, 0, 0.05],
        "adjustments": [0, 4],
        "masked": [0, 1],
    }
    for name, values in choices.items():
        settings[name] = rng.choice(values, case.rows)
    settings["key"] = rng.integers(0, 2**32, (case.rows, 2))
    adjustments = np.zeros((case.rows, 4), ops.ADJUSTMENT)
    adjustments["token"] = np.argsort(-logits)[:, [0, 1, 2, -1]]
    adjustments["divisor"], adjustments["shift"] = 1.5, [-np.inf, -0.5, 0, 9]
    masks = rng.integers(-(2**31), 2**31, (case.rows, -(-logits.shape[1] // 32)), np.int32)
    inputs = (logits, settings.view(np.int32), adjustments.view(np.int32), masks)
    out = Tensor(1, np.int32, Extent.OUTPUTS)
    case.ops = (ops.Sample(*(case.given(each, Extent.OUTPUTS) for each in inputs), out),)
    return case
