"""The ops with state: KV pages, attention and the delta rule."""

import numpy as np
import pytest

from esker.tensor import MAX_SEQUENCES, PAGE_TOKENS, PAGES, STATES, Tensor, Weight, ops
from esker.tensor.operands import KVLayout

from .case import Case, poisoned

OFFSET = 512
DEAD = (3, -1)

# Rows as (sequence, position).
WINDOW = [(5, 0), (63, 63), (63, 64), (63, 65), DEAD, (0, 700), (2, 127), DEAD]
BATCHES = {
    "one": [(1, 130)],
    "window": WINDOW,
    "first-chunk": [(4, position) for position in range(71)],
    "later-chunk": [(4, position) for position in range(119, 119 + 77)],
}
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


def page_table(rng, layout, rows):
    """Pages hold NaN wherever nothing was written, as reused ones may."""
    lengths = {sequence: position + 1 for sequence, position in rows if position >= 0}
    table = [None] * (max(lengths.values()) // PAGE_TOKENS + 1) * MAX_SEQUENCES
    for sequence, length in lengths.items():
        for page, start in enumerate(range(0, length, PAGE_TOKENS)):
            block = poisoned(np.float16, (OFFSET + layout.nbytes) // 2)
            part = block[OFFSET // 2 :].reshape(2, layout.heads, PAGE_TOKENS, -1)
            written = part[:, :, : length - start]
            written[:] = rng.standard_normal(written.shape)
            table[page * MAX_SEQUENCES + sequence] = block
    return {PAGES: table}


@every_batch
def test_store_kv(device, rng, batch):
    rows, layout = BATCHES[batch], KVLayout(OFFSET, 3, 96)
    positions, sequences, inputs, dead = placed(rows)
    op = ops.StoreKV(Tensor(3 * 96), Tensor(3 * 96), positions, sequences, layout)
    inputs |= {t: random_rows(rng, len(rows), t, dead) for t in (op.keys, op.values)}
    Case(op, len(rows), inputs, page_table(rng, layout, rows)).check(device)


def attention_case(rng, rows, heads, sharing, size):
    layout = KVLayout(OFFSET, heads, size)
    positions, sequences, inputs, dead = placed(rows)
    queries = Tensor(heads * sharing * size)
    op = ops.Attention(queries, positions, sequences, layout, 2 / size**0.5, queries.like())
    inputs[queries] = random_rows(rng, len(rows), queries, dead)
    return Case(op, len(rows), inputs, page_table(rng, layout, rows), dead=dead)


@every_batch
@pytest.mark.parametrize(
    ("heads", "sharing", "size"), [(3, 2, 64), (2, 8, 128), (1, 12, 256), (2, 1, 96)]
)
def test_attention(device, rng, batch, heads, sharing, size):
    attention_case(rng, BATCHES[batch], heads, sharing, size).check(device)


def test_attention_far_into_a_sequence(device, rng):
    attention_case(rng, [(7, 9000), (7, 9001)], 1, 2, 64).check(device)


def test_attention_rows_are_independent(device, rng):
    attention_case(rng, WINDOW[:-1], 3, 2, 64).check_rows_are_independent(device)


@every_batch
@pytest.mark.parametrize("size", [32, 128])
def test_delta_rule(device, rng, batch, size):
    rows, key_heads, heads = BATCHES[batch], 2, 4
    positions, sequences, inputs, dead = placed(rows)
    given = [Tensor(count) for count in (key_heads * size,) * 2 + (heads * size, heads, heads)]
    rate = Weight.from_floats("rate", -rng.uniform(0.1, 2, heads))
    bias = Weight.from_floats("bias", rng.uniform(-4, 0, heads))
    settled, out = Tensor(1, np.int32), Tensor(heads * size)
    op = ops.DeltaRule(*given, positions, sequences, settled, rate, bias, size, OFFSET, out)

    inputs |= {tensor: random_rows(rng, len(rows), tensor, dead) for tensor in given}
    tentative = [(63, 64), (63, 65), (2, 127)]
    inputs[settled] = [[row not in tentative] for row in rows]
    table = [None] * MAX_SEQUENCES
    for sequence, position in reversed(rows):
        table[sequence] = poisoned(np.float32, (OFFSET + op.state_bytes) // 4)
        if position:
            table[sequence][OFFSET // 4 :] = 0.1 * rng.standard_normal(op.state_bytes // 4)
    Case(op, len(rows), inputs, {STATES: table}, dead=dead).check(device)
