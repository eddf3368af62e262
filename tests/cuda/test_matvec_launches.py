"""What kernels/matvec.cu takes for granted of its launches. Conformance checks its results."""

import math
from collections import defaultdict
from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest

from esker.tensor import BLOCK_TYPES, Program, Tensor, Weight, ops
from esker_cuda.matvec import with_prefetches
from esker_cuda.overrides import rewrites_for
from esker_simt import Launch, Order, SimtDevice, Source
from esker_simt.lowering import Target, lower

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


@pytest.mark.parametrize("kind", BLOCK_TYPES, ids=lambda k: k.name)
@pytest.mark.parametrize("groups", [24, 40, 64, 80, 192, 384])
def test_a_launch_fits_the_kernel_and_covers_its_matrices(kind, groups):
    width = groups * (32 if kind.quantized else 8)
    for heights in (1,), (2560,), (8192, 512, 513), ((1 << 30) // kind.nbytes(width),):
        for rows, multiprocessors in (1, 132), (1, 20), (4, 132), (32, 48):
            launch = staged(kind, width, heights, rows, multiprocessors)
            given = SimpleNamespace(**dict(launch.source.defines))
            warps, turn_bytes = launch.threads // 32, given.TEAMS * kind.nbytes(width)
            assert 256 <= launch.threads == given.TEAMS * groups <= 768
            assert (warps * given.WARP_BYTES, turn_bytes % 16) == (turn_bytes, 0)
            assert launch.blocks[0] == sum(launch.arguments[11::4])

            copied = given.WARP_BYTES + given.WARP_BYTES % 16
            slots = warps * (given.AHEAD * math.ceil(copied / 128) + 1) * 128
            for height, blocks in zip(heights, launch.arguments[11::4], strict=False):
                turns = math.ceil(height / (blocks * given.TEAMS))
                assert turns == 1 or blocks * turn_bytes % 128 == 0
                assert turns * given.ROW_TILE * given.TEAMS <= launch.threads
                assert (turns + given.AHEAD) * blocks * turn_bytes < 1 << 32
                dealt = math.ceil(turns / given.AHEAD) * given.AHEAD * given.ROW_TILE
                needed = given.TABLE_BYTES + slots + dealt * warps * 16
                assert needed <= launch.shared_bytes <= 99 << 10


def test_a_large_card_takes_a_layers_matrix_in_one_whole_wave():
    assert staged(BY_NAME["IQ4_XS"], 2560, (10240,), 1).blocks[0] == 2 * 132


@pytest.mark.parametrize(
    ("kind", "width", "height"),
    [
        ("BF16", 10240, 320),
        ("Q8_0", 640, 64),
        ("Q8_0", 1184, 64),
        ("Q4_K", 12544, 4096),
        ("F16", 2560, 248320),
    ],
)
def test_other_shapes_keep_the_portable_kernel_for_any_rows(kind, width, height):
    assert [staged(BY_NAME[kind], width, (height,), rows) for rows in (1, 4)] == [None, None]


def test_each_launch_fetches_the_start_of_the_matrix_after_those_beside_it():
    def launch(address, kind, width, height, order=Order.NEXT):
        program = products(BY_NAME[kind], width, (height,))
        places = defaultdict(int, {program.weights[0]: address})
        portable = lower(program, Target(32, False, {}), places.__getitem__, 1, 1)[0][-1]
        return replace(rewrites_for(86, {}, 28)["matvec"](portable) or portable, order=order)

    other = Launch(Source("rows.c"), "gate", (1, 1), 256, ())
    launches = [
        launch(1000, "Q4_K", 2560, 512),
        other,
        launch(2000, "Q6_K", 2560, 100),
        launch(3000, "Q3_K", 2560, 6144, Order.BESIDE_LAST),
        launch(4000, "BF16", 10240, 320),
        launch(5000, "Q4_K", 2560, 512),
    ]
    told = with_prefetches(launches, 28)
    a_wave = 2 * 28 * 320 * 32
    expected = [(2000, 100 * 2100), (4000, a_wave), (4000, a_wave), (0, 0)]
    assert [told[at].arguments[:2] for at in (0, 2, 3, 5)] == expected
    assert [each.arguments[2:] for each in told] == [each.arguments[2:] for each in launches]
    assert (told[1], told[4]) == (other, launches[4])


def test_the_check_on_first_use_can_switch_it_off_where_it_runs(monkeypatch):
    monkeypatch.setattr(SimtDevice, "__abstractmethods__", frozenset())
    card = SimtDevice()
    card.lanes, card.info = 32, SimpleNamespace(watchdog=False)
    card.rewrites = rewrites_for(86, {}, 28)
    assert card.plainer_settings(products(BY_NAME["Q6_K"], 2560, [64])) == {"matvec": "portable"}
    assert not card.plainer_settings(products(BY_NAME["BF16"], 10240, [64]))


def test_old_cards_and_the_option_switch_it_off():
    assert not rewrites_for(75, {}, 46)
    assert not rewrites_for(86, {"matvec": "portable"}, 28)
