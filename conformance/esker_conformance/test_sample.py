"""Sampling. The noise is a function of the key, so a device must pick the reference's tokens."""

import numpy as np
import pytest

from esker.engine.inputs import output_inputs
from esker.engine.messages import Draw
from esker.tensor import Extent, Tensor, ops

from .case import Case

SETTINGS = {
    "greedy": {},
    "temperature": {"temperature": 1.3},
    "top-k": {"temperature": 2.0, "top_k": 20},
    "top-k-of-all": {"temperature": 2.0, "top_k": 10**6},
    "top-p": {"temperature": 1.5, "top_p": 0.6},
    "top-p-of-zero": {"temperature": 1.5, "top_p": 0.0},
    "min-p": {"temperature": 2.0, "min_p": 0.2},
    "all": {"temperature": 1.7, "top_k": 40, "top_p": 0.8, "min_p": 0.05},
}


def as_mask(allowed):
    if allowed is None:
        return None
    return np.packbits(np.pad(allowed, (0, -len(allowed) % 32)), bitorder="little").view(np.uint32)


def sample_case(rng, logits, adjustments=(), allowed=None, **settings):
    def per_output(nbytes, dtype=np.int32):
        return Tensor(nbytes // 4, dtype, Extent.OUTPUTS)

    rows, vocabulary = logits.shape
    op = ops.Sample(
        per_output(4 * vocabulary, np.float32),
        per_output(ops.SAMPLER.itemsize),
        per_output(ops.MAX_ADJUSTMENTS * ops.ADJUSTMENT.itemsize),
        per_output(4 * -(-vocabulary // 32)),
        per_output(4),
    )
    changes = np.array(list(adjustments), ops.ADJUSTMENT)
    keys = rng.integers(0, 2**32, (rows, 2)).tolist()
    masks = [None] * rows if allowed is None else [as_mask(row) for row in allowed]
    draws = [
        (0, Draw(**settings, key=tuple(key), adjustments=changes, mask=mask))
        for key, mask in zip(keys, masks, strict=True)
    ]
    given = output_inputs(draws, rows)
    inputs = {
        op.logits: logits,
        op.settings: np.reshape(given["samplers"], (rows, -1)),
        op.adjustments: given.get("adjustments", np.full((rows, op.adjustments.width), -7)),
        op.masks: given.get("masks", np.zeros((rows, op.masks.width))),
    }
    return Case(op, rows, inputs, outputs=rows)


@pytest.mark.parametrize("settings", SETTINGS)
@pytest.mark.parametrize(("rows", "vocabulary"), [(32, 67), (32, 1031), (2, 49155)])
def test_sample(device, rng, settings, rows, vocabulary):
    logits = 3 * rng.standard_normal((rows, vocabulary))
    sample_case(rng, logits, **SETTINGS[settings]).check(device)


@pytest.mark.parametrize("settings", ["greedy", "top-k", "top-p"])
def test_sample_with_ties(device, rng, settings):
    logits = np.round(rng.standard_normal((32, 1500)))
    sample_case(rng, logits, **SETTINGS[settings]).check(device)


@pytest.mark.parametrize("settings", ["greedy", "all"])
def test_adjustments_come_before_the_cuts(device, rng, settings):
    logits = 3 * rng.standard_normal((32, 2500))
    tokens = rng.permutation(2500)[: ops.MAX_ADJUSTMENTS]
    shifts = rng.choice([-np.inf, -2.0, 0.0, 9.0], len(tokens))
    adjustments = zip(tokens, rng.uniform(0.7, 1.5, len(tokens)), shifts, strict=True)
    sample_case(rng, logits, adjustments, **SETTINGS[settings]).check(device)


@pytest.mark.parametrize("settings", ["greedy", "all"])
@pytest.mark.parametrize("vocabulary", [67, 2501])
def test_masks_come_before_the_cuts(device, rng, settings, vocabulary):
    logits = 3 * rng.standard_normal((32, vocabulary))
    allowed = list(rng.random(logits.shape) < rng.choice([0.02, 0.5], (32, 1)))
    allowed[:3] = None, np.arange(vocabulary) == vocabulary - 1, np.zeros(vocabulary, bool)
    logits[3, np.argmin(allowed[3])] = np.nan  # a mask must not hide a fault
    sample_case(rng, logits, [(5, 1.0, 50.0)], allowed, **SETTINGS[settings]).check(device)


@pytest.mark.parametrize("settings", ["greedy", "all"])
def test_a_faulty_row_gives_no_token(device, rng, settings):
    logits = rng.standard_normal((6, 1100))
    logits[0, 1099], logits[1, 3], logits[2], logits[3, :-2] = np.nan, np.inf, -np.inf, -np.inf
    logits[4] = np.nan
    sample_case(rng, logits, **SETTINGS[settings]).check(device)
