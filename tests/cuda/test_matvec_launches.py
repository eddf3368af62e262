"""What kernels/matvec.cu takes for granted of its launches. Conformance checks its results."""

from types import SimpleNamespace

import numpy as np
import pytest

from esker.tensor import BLOCK_TYPES, Program, Tensor, Weight, ops
from esker_cuda.overrides import rewrites_for
from esker_simt import SimtDevice
from esker_simt.lowering import Target, lower

QUANTIZED = [each for each in BLOCK_TYPES if each.quantized]
BY_NAME = {each.name: each for each in BLOCK_TYPES}


def products(kind, width, heights):
    def weight(height):
        data = np.broadcast_to(np.uint8(0), (height, kind.nbytes(width)))
        return Weight("matrix", kind, (height, width), data)

    op = ops.MatMul(Tensor(width), tuple(map(weight, heights)), 1.0, tuple(map(Tensor, heights)))
    return Program((op,), rows=32)


def staged(kind, width, heights, rows, multiprocessors=132):
    program = products(kind, width, heights)
    launches, _ = lower(program, Target(32, False, {}), lambda _: 0, rows, rows)
    return rewrites_for(86, {}, multiprocessors)["matvec"](launches[-1])


def named(launch):
    names = "matrix n blocks per_block row_bytes turn_bytes groups inverse teams"
    return SimpleNamespace(**dict(zip(names.split(), launch.arguments, strict=False)))


@pytest.mark.parametrize("kind", [k for k in QUANTIZED if k.name != "Q4_0"], ids=lambda k: k.name)
@pytest.mark.parametrize("width", [768, 1280, 2048, 2560, 6144, 12288])
def test_a_launch_fits_the_kernel_and_covers_its_matrices(kind, width):
    for heights in (1,), (2560,), (8192, 512, 513), (248320,):
        for rows, multiprocessors in (1, 132), (1, 20), (4, 132), (32, 48):
            launch = staged(kind, width, heights, rows, multiprocessors)
            given, threads = named(launch), np.arange(launch.threads)
            assert 128 <= launch.threads == given.teams * width // 32 <= 384
            assert np.array_equal(threads * given.inverse >> 16, threads // given.groups)
            assert given.turn_bytes % 16 == given.per_block % given.teams == 0
            assert 4 * given.per_block <= launch.threads
            assert launch.shared_bytes <= 48 << 10
            assert launch.blocks[0] == sum(-(-height // given.per_block) for height in heights)


def test_a_large_card_takes_a_layers_matrix_in_one_even_wave():
    assert 250 <= staged(BY_NAME["IQ4_XS"], 2560, (10240,), 1).blocks[0] <= 2 * 132


@pytest.mark.parametrize(
    ("kind", "width"), [("BF16", 2560), ("Q8_0", 640), ("Q8_0", 1184), ("Q4_K", 12544)]
)
def test_other_shapes_keep_the_portable_kernel_for_any_rows(kind, width):
    assert [staged(BY_NAME[kind], width, (4096,), rows) for rows in (1, 4)] == [None, None]


def test_the_check_on_first_use_can_switch_it_off_where_it_runs(monkeypatch):
    monkeypatch.setattr(SimtDevice, "__abstractmethods__", frozenset())
    card = SimtDevice()
    card.lanes, card.info = 32, SimpleNamespace(watchdog=False)
    card.rewrites = rewrites_for(86, {}, 28)
    assert card.plainer_settings(products(BY_NAME["Q6_K"], 2560, [64])) == {"matvec": "portable"}
    assert not card.plainer_settings(products(BY_NAME["BF16"], 2560, [64]))


def test_old_cards_and_the_option_switch_it_off():
    assert not rewrites_for(75, {}, 46)
    assert not rewrites_for(86, {"matvec": "portable"}, 28)
