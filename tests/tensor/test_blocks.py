import json

import numpy as np
import pytest
from record_blocks import QUANTIZED_TYPES, RECORDED, arbitrary_blocks, fingerprint

from esker.tensor.blocks import IQ1_M, IQ3_S, IQ4_XS, Q2_0, Q4_K


@pytest.mark.parametrize("kind", QUANTIZED_TYPES, ids=lambda kind: kind.name)
def test_the_reference_decodes_bit_for_bit_as_llama_cpp(kind):
    with np.errstate(all="ignore"):
        weights = kind.decode(arbitrary_blocks(kind))
    assert np.isfinite(weights).mean() > 0.9
    assert fingerprint(weights) == json.loads(RECORDED.read_text())[kind.name]


def test_q2_0_keeps_the_outer_axes_of_a_slice():
    block = [0x00, 0x38, 0b11_10_01_00, *[0b01_01_01_01] * 15]
    rows = np.tile(np.array(block, np.uint8), (2, 6, 3))[:, ::2]
    expected = np.tile([-0.5, 0, 0.5, 1, *[0] * 60], (2, 3, 3))
    np.testing.assert_array_equal(Q2_0.decode(rows), expected)


def test_codebooks():
    assert Q4_K.codebook() is None
    assert [kind.codebook().shape for kind in (IQ4_XS, IQ3_S, IQ1_M)] == [
        (16, 1),
        (512, 4),
        (2048, 8),
    ]
