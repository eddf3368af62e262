"""Sparse attention: the blocks' keys, the choice among them, and attention over those chosen."""

from dataclasses import replace

import numpy as np
import pytest

from esker.tensor import BLOCK_TOKENS, BlockKeyLayout, Tensor, ops

from .case import Case
from .test_mixers import (
    BATCHES,
    OFFSET,
    WINDOW,
    attention_case,
    every_batch,
    page_table,
    placed,
    random_rows,
)


def block_key_pages(rng, layout, rows, spread=8):
    """Small whole numbers, so that scores are exact in any order of summing, and often tie."""

    def fill(page, tokens):
        keys = (
            page[OFFSET:].view(np.float16).reshape(-1, layout.head_size)[: tokens // BLOCK_TOKENS]
        )
        keys[:] = rng.integers(-spread, spread + 1, keys.shape)

    return page_table(layout, rows, fill)


@every_batch
def test_store_block_keys(device, rng, batch):
    rows, layout = BATCHES[batch], BlockKeyLayout(OFFSET, 96)
    positions, sequences, inputs, dead = placed(rows)
    op = ops.StoreBlockKeys(Tensor(96), positions, sequences, layout)
    inputs[op.keys] = random_rows(rng, len(rows), op.keys, dead)
    Case(op, len(rows), inputs, block_key_pages(rng, layout, rows)).check(device)


def selection_case(rng, rows, heads, size, budget, spread=8):
    layout = BlockKeyLayout(OFFSET, size)
    positions, sequences, inputs, dead = placed(rows)
    context = 1 + max(position for _, position in rows)
    out = Tensor(budget + 1, np.int32)
    op = ops.SelectBlocks(Tensor(heads * size), positions, sequences, layout, context, out)
    inputs[op.queries] = rng.integers(-spread, spread + 1, (len(rows), heads * size)) / 4
    inputs[op.queries][dead] = np.nan
    return Case(op, len(rows), inputs, block_key_pages(rng, layout, rows, spread), dead=dead)


@every_batch
@pytest.mark.parametrize(("heads", "size", "budget"), [(4, 128, 16), (3, 32, 7), (6, 64, 1)])
def test_select_blocks(device, rng, batch, heads, size, budget):
    selection_case(rng, BATCHES[batch], heads, size, budget).check(device)


@pytest.mark.parametrize("rows", [3, 40])
@pytest.mark.parametrize("spread", [0, 1, 60])
def test_select_blocks_among_many(device, rng, rows, spread):
    places = [(7, 13_000 + row) for row in range(rows)]
    selection_case(rng, places, 4, 128, 512, spread).check(device)


def sparse_case(rng, rows, heads, sharing, size, budget, format="f16"):
    case = attention_case(rng, rows, heads, sharing, size, format)
    chosen = np.full((len(rows), budget + 1), -1)
    for row, (_, position) in zip(chosen, rows, strict=True):
        complete, rest = divmod(position + 1, BLOCK_TOKENS)
        blocks = [*np.sort(rng.permutation(complete)[:budget]), *[complete] * bool(rest)]
        row[: len(blocks)] = blocks
    op = replace(case.op, blocks=Tensor(budget + 1, np.int32))
    return replace(case, op=op, inputs={**case.inputs, op.blocks: chosen})


@every_batch
@pytest.mark.parametrize(
    ("heads", "sharing", "size", "format"),
    [(3, 2, 64, "f16"), (2, 12, 256, "f16"), (1, 12, 256, "q8"), (3, 2, 64, "k8v4")],
)
def test_sparse_attention(device, rng, batch, heads, sharing, size, format):
    sparse_case(rng, BATCHES[batch], heads, sharing, size, 19, format).check(device)


@pytest.mark.parametrize("rows", [2, 33])
def test_sparse_attention_at_a_full_budget(device, rng, rows):
    sparse_case(rng, [(7, 5001 + row) for row in range(rows)], 1, 2, 64, 512).check(device)


def test_sparse_attention_rows_are_independent(device, rng):
    sparse_case(rng, WINDOW[:-1], 3, 2, 64, 19).check_rows_are_independent(device)
