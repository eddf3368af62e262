"""The ops with state: KV pages, attention, the convolution and the delta rule."""

import numpy as np
import pytest

from esker.tensor import (
    KV_FORMATS,
    MAX_SEQUENCES,
    PAGE_TOKENS,
    PAGES,
    STATES,
    KVLayout,
    Tensor,
    Weight,
    kv,
    ops,
)

from .case import Case
from .guarded import poisoned

OFFSET = 512
DEAD = (3, -1)
TENTATIVE = [(63, 64), (63, 65), (2, 127)]

# Rows as (sequence, position).
WINDOW = [(5, 0), (63, 63), (63, 64), (63, 65), DEAD, (0, 700), (2, 127), DEAD]
BATCHES = {
    "one": [(1, 130)],
    "window": WINDOW,
    "first-chunk": [(4, position) for position in range(71)],
    "later-chunk": [(4, position) for position in range(119, 119 + 77)],
}
every_format = pytest.mark.parametrize("format", KV_FORMATS)
every_batch = pytest.mark.parametrize("batch", BATCHES)


def placed(rows):
    """The two inputs, their contents, and the dead rows."""
    positions, sequences = Tensor(1, np.int32), Tensor(1, np.int32)
    columns = np.array(rows).T[..., None]
    dead = [at for at, row in enumerate(rows) if row == DEAD]
    return positions, sequences, {sequences: columns[0], positions: columns[1]}, dead


def random_rows(rng, count, tensor, dead):
    values = rng.standard_normal((count, tensor.width))
    values[dead] = np.nan
    return values


def page_table(layout, rows, fill):
    """`fill(page, tokens)` writes a page's first tokens. The rest hold NaN, as reused ones may."""
    lengths = {sequence: position + 1 for sequence, position in rows if position >= 0}
    table = [None] * (max(lengths.values()) // PAGE_TOKENS + 1) * MAX_SEQUENCES
    for sequence, length in lengths.items():
        for index, start in enumerate(range(0, length, PAGE_TOKENS)):
            page = poisoned(np.uint8, OFFSET + layout.nbytes)
            fill(page, min(PAGE_TOKENS, length - start))
            table[index * MAX_SEQUENCES + sequence] = page
    return {PAGES: table}


def kv_pages(rng, layout, rows):
    def fill(page, tokens):
        for half in (kv.KEYS, kv.VALUES):
            values = rng.standard_normal((layout.heads, tokens, layout.head_size))
            kv.write(layout, page, half, slice(tokens), values)

    return page_table(layout, rows, fill)


def clear_of_edges(rng, values, bits):
    """Moved so that no last bit of a division can change a code."""
    if bits == 16:
        return values
    steps, middle = (127, 0) if bits == 8 else (8, 0.5)
    groups = values.reshape(len(values), -1, 32)
    scales = (np.abs(groups).max(-1, keepdims=True) / steps).astype(np.float16).astype(float)
    codes = np.clip(np.floor(groups / scales), 1 - steps, steps - 1) + middle
    codes += rng.uniform(-0.45, 0.45, codes.shape)
    codes[..., 7] = rng.choice([-steps, steps], codes.shape[:2])
    codes[0, 1] = 0
    return (codes * scales).reshape(values.shape)


@every_batch
@every_format
def test_store_kv(device, rng, batch, format):
    rows, layout = BATCHES[batch], KVLayout(OFFSET, 3, 96, format)
    positions, sequences, inputs, dead = placed(rows)
    op = ops.StoreKV(Tensor(3 * 96), Tensor(3 * 96), positions, sequences, layout)
    for tensor, bits in zip((op.keys, op.values), layout.bits, strict=True):
        inputs[tensor] = clear_of_edges(rng, random_rows(rng, len(rows), tensor, []), bits)
        inputs[tensor][dead] = np.nan
    Case(op, len(rows), inputs, kv_pages(rng, layout, rows)).check(device)


def attention_case(rng, rows, heads, sharing, size, format="f16"):
    layout = KVLayout(OFFSET, heads, size, format)
    positions, sequences, inputs, dead = placed(rows)
    queries = Tensor(heads * sharing * size)
    op = ops.Attention(queries, positions, sequences, layout, 2 / size**0.5, queries.like())
    inputs[queries] = random_rows(rng, len(rows), queries, dead)
    return Case(op, len(rows), inputs, kv_pages(rng, layout, rows), dead=dead)


@every_batch
@pytest.mark.parametrize(
    ("heads", "sharing", "size"), [(3, 2, 64), (2, 8, 128), (1, 12, 256), (2, 1, 96)]
)
def test_attention(device, rng, batch, heads, sharing, size):
    attention_case(rng, BATCHES[batch], heads, sharing, size).check(device)


@every_batch
@pytest.mark.parametrize("format", ["q8", "k8v4"])
@pytest.mark.parametrize(("heads", "sharing", "size"), [(3, 2, 64), (1, 12, 256)])
def test_attention_on_quantised_pages(device, rng, batch, format, heads, sharing, size):
    attention_case(rng, BATCHES[batch], heads, sharing, size, format).check(device)


def test_attention_far_into_a_sequence(device, rng):
    attention_case(rng, [(7, 9000), (7, 9001)], 1, 2, 64).check(device)


def test_attention_rows_are_independent(device, rng):
    attention_case(rng, WINDOW[:-1], 3, 2, 64).check_rows_are_independent(device)


def delta_rule_case(rng, rows, size):
    key_heads, heads = 2, 4
    positions, sequences, inputs, dead = placed(rows)
    given = [Tensor(count) for count in (key_heads * size,) * 2 + (heads * size, heads, heads)]
    rate = Weight.from_floats("rate", -rng.uniform(0.1, 2, heads))
    bias = Weight.from_floats("bias", rng.uniform(-4, 0, heads))
    settled, out = Tensor(1, np.int32), Tensor(heads * size)
    op = ops.DeltaRule(*given, positions, sequences, settled, rate, bias, size, OFFSET, out)

    inputs |= {tensor: random_rows(rng, len(rows), tensor, dead) for tensor in given}
    inputs[settled] = [[row not in TENTATIVE] for row in rows]
    table = [None] * MAX_SEQUENCES
    for sequence, position in reversed(rows):
        table[sequence] = poisoned(np.float32, (OFFSET + op.state_bytes) // 4)
        if position:
            table[sequence][OFFSET // 4 :] = 0.1 * rng.standard_normal(op.state_bytes // 4)
    return Case(op, len(rows), inputs, {STATES: table}, dead=dead)


@every_batch
@pytest.mark.parametrize("size", [32, 64, 128])
def test_delta_rule(device, rng, batch, size):
    delta_rule_case(rng, BATCHES[batch], size).check(device)


@pytest.mark.parametrize("settled", [0, 37, 200])
def test_delta_rule_with_like_keys_and_a_long_memory(device, rng, settled):
    """Where a kernel that takes tokens in chunks loses digits. A few tokens erase the state."""
    case = delta_rule_case(rng, [(4, position) for position in range(9, 209)], 128)
    op, inputs = case.op, case.inputs
    inputs[op.keys] += 4 * inputs[op.keys][0]
    inputs[op.beta] += 3
    inputs[op.alpha] -= 6
    inputs[op.alpha][[18, 65, 66]] = 3000
    inputs[op.settled] = np.arange(case.rows)[:, None] < settled
    case.check(device)


@pytest.mark.parametrize("batch", [*BATCHES, "start"])
@pytest.mark.parametrize(
    ("widths", "taps", "dilation", "silu"),
    [((64, 64, 1060), 4, 1, True), ((1060,), 4, 3, True), ((36,), 2, 1, False)],
)
def test_convolution(device, rng, batch, widths, taps, dilation, silu):
    rows = BATCHES.get(batch, [(1, 1), *((0, position) for position in range(2, 20))])
    positions, sequences, inputs, dead = placed(rows)
    x, settled = Tensor(sum(widths)), Tensor(1, np.int32)
    weight = Weight.from_floats("taps", rng.standard_normal((taps, x.width)))
    outs = tuple(map(Tensor, widths))
    op = ops.Convolution(x, positions, sequences, settled, weight, dilation, silu, OFFSET, outs)

    inputs[x] = random_rows(rng, len(rows), x, dead)
    inputs[settled] = [[row not in TENTATIVE] for row in rows]
    table = [None] * MAX_SEQUENCES
    for sequence, position in reversed(rows):
        table[sequence] = poisoned(np.float32, (OFFSET + op.state_bytes) // 4)
        written = table[sequence][OFFSET // 4 :][: max(0, position) * x.width]
        written[:] = rng.standard_normal(len(written))
    Case(op, len(rows), inputs, {STATES: table}, dead=dead).check(device)
