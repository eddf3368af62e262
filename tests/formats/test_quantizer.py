import numpy as np
import pytest

from esker.formats import quantize
from esker.tensor.blocks import BF16, F16, F32, Q4_0, Q4_K, Q5_0, Q5_1, Q5_K, Q6_K, Q8_0

K_QUANTS = [Q4_K, Q5_K, Q6_K]
WRITTEN = [F32, F16, BF16, Q8_0, Q5_1, Q5_0, Q4_0, *K_QUANTS]
by_name = {"ids": lambda kind: kind.name}

# Normalised squared error of llama.cpp's ggml_quantize_chunk on `sample`, rounded up.
LLAMA_CPP_ERRORS = {
    "normal": {Q4_0: 7.41e-3, Q8_0: 2.88e-5, Q4_K: 5.11e-3, Q5_K: 1.31e-3, Q6_K: 3.16e-4},
    "heavy tails": {Q4_0: 1.68e-2, Q8_0: 7.18e-5, Q4_K: 8.72e-3, Q5_K: 2.23e-3, Q6_K: 6.63e-4},
    "positive": {Q4_0: 2.13e-3, Q8_0: 8.37e-6, Q4_K: 4.88e-4, Q5_K: 1.23e-4, Q6_K: 9.88e-5},
}


def sample(distribution):
    rng = np.random.default_rng(0)
    shape = (1100, 256)  # more than one task, and not whole tiles
    values = {
        "normal": rng.standard_normal(shape),
        "heavy tails": rng.standard_t(3, shape),
        "positive": rng.uniform(1, 2, shape),
    }
    return (0.02 * values[distribution]).astype(np.float32)


def error(values, kind):
    return np.square(kind.decode(quantize(values, kind)) - values).sum() / np.square(values).sum()


@pytest.mark.parametrize("distribution", LLAMA_CPP_ERRORS)
@pytest.mark.parametrize("kind", [Q4_0, Q8_0, *K_QUANTS], **by_name)
def test_error_is_no_worse_than_llama_cpp(kind, distribution):
    assert error(sample(distribution), kind) <= LLAMA_CPP_ERRORS[distribution][kind]


@pytest.mark.parametrize(("kind", "bits"), [(F32, 24), (F16, 11), (BF16, 8)])
def test_floats_round_to_nearest(kind, bits):
    values = sample("positive")
    np.testing.assert_allclose(kind.decode(quantize(values, kind)), values, rtol=2.0**-bits)


@pytest.mark.parametrize("kind", K_QUANTS, **by_name)
@pytest.mark.parametrize("value", [0, 1e-35, 0.25, -0.25, 60_000])
def test_flat_blocks_and_lone_spikes_survive(kind, value):
    rows = np.zeros((2, 256), np.float32)
    rows[0], rows[1, 77] = value, value
    decoded = kind.decode(quantize(rows, kind))
    np.testing.assert_allclose(decoded, rows, atol=0.01 * abs(value) + 1e-30)


@pytest.mark.parametrize("kind", WRITTEN, **by_name)
def test_a_row_does_not_depend_on_its_neighbours(kind):
    values = sample("normal").reshape(2, 275, 512)
    assert np.array_equal(quantize(values, kind)[1, ::7], quantize(values[1, ::7], kind))


@pytest.mark.parametrize(
    ("value", "length", "cause"),
    [
        (np.nan, 256, "not numbers"),
        (-np.inf, 256, "infinite"),
        (1e6, 256, "large"),
        (0, 96, "whole"),
    ],
)
def test_what_cannot_be_held_is_refused(value, length, cause):
    with pytest.raises(ValueError, match=cause):
        quantize(np.full((1, length), value, np.float32), Q4_K)
