"""Ops that the kit cuts into several launches, at sizes that conformance could not afford."""

from dataclasses import replace

import numpy as np
import pytest

from esker.api.devices import DeviceChoice, open_device
from esker.device import DeviceOptions
from esker_conformance.test_mixers import BATCHES, attention_case
from esker_conformance.test_sparse import selection_case, sparse_case
from esker_simt.lowering import attention

WINDOW, CHUNK = BATCHES["window"], BATCHES["later-chunk"]
HEADS = 3, 2, 64
"""Of keys, of queries for each, and their size."""


@pytest.fixture(scope="module")
def device():
    with open_device(DeviceChoice("opencl"), DeviceOptions(1)) as device:
        yield device


@pytest.fixture
def check(device, monkeypatch):
    """Runs a case under lowered limits, and says how often it launched the kernel."""
    launches, prepare = [], device.prepare

    def noted(given, graph):
        launches[:] = given
        return prepare(given, graph)

    def run(case, kernel, watchdog=False, **limits):
        monkeypatch.setattr(device, "prepare", noted)
        monkeypatch.setattr(device, "info", replace(device.info, watchdog=watchdog))
        for name, limit in limits.items():
            monkeypatch.setattr(attention, name, limit)
        case.check(device)
        return sum(launch.name == kernel for launch in launches)

    return run


@pytest.fixture
def rng():
    return np.random.default_rng(0)


def test_a_prompt_attends_in_parts_under_a_watchdog(check, rng):
    case = attention_case(rng, CHUNK, *HEADS)
    assert check(case, "attend_prompt", watchdog=True, _QUERIES_UNDER_WATCHDOG=64) == 3


@pytest.mark.parametrize(
    "limits", [{"_BLOCKS_PER_LAUNCH": 90}, {"watchdog": True, "_CHOICES_UNDER_WATCHDOG": 19 * 90}]
)
def test_a_prompt_attends_to_its_blocks_in_parts(check, rng, limits):
    assert check(sparse_case(rng, CHUNK, *HEADS, 19), "attend_split", **limits) == 3


def test_a_window_attends_to_its_blocks_in_groups_of_rows(check, rng):
    case = sparse_case(rng, WINDOW, *HEADS, 19)
    three_rows = 3 * attention._FEW_SPLITS * case.op.out.row_bytes
    assert check(case, "merge_splits", _PARTIAL_BYTES=three_rows) == 3


def test_a_prompt_selects_blocks_in_groups_of_rows(check, rng):
    assert check(selection_case(rng, CHUNK, 3, 32, 7), "pick_blocks", _SCORE_BYTES=1) == 2
