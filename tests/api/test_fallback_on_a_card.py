"""The fallback's conformance on a card with the CPU's kernels, and what its user sees."""

import logging

import numpy as np
import pytest

from esker.device import DeviceOptions
from esker.errors import MemoryBudgetError, UnavailableError
from esker.placement import plan
from esker.placement.fallback import is_named
from esker.tensor import ops
from esker_conformance import test_fallback as cases
from esker_conformance.tiny import some_tokens
from esker_cpu.device import CpuDevice
from tests.api.rig import GIB, Card, card_backend, open_engine, start
from tests.formats.samples import one_line_error


@pytest.fixture
def device():
    with Card(maps_pinned=True, row_buckets=(1, 4, 32)) as card:
        yield card
    assert card.allocated == card.pinned == 0


@pytest.fixture(scope="module")
def cpu():
    with CpuDevice(0, DeviceOptions(1)) as opened:
        yield opened


@pytest.fixture(autouse=True)
def _plenty_of_ram(monkeypatch):
    monkeypatch.setattr(plan, "available_memory", lambda: 16 * GIB)


test_only_experts = cases.test_a_device_may_run_nothing_but_experts
test_experts_of_one_type = cases.test_the_cpu_takes_the_experts_of_one_type
test_state = cases.test_state_in_ram_commits_forks_saves_and_loads
test_smallest_room = cases.test_a_prompt_goes_on_in_the_smallest_room


def logits(**options):
    with open_engine(**options) as engine:
        return engine.logits(some_tokens(1, 70))


def warnings(caplog):
    return [record.getMessage() for record in caplog.records if record.levelno >= logging.WARNING]


def lacking(monkeypatch, *kinds):
    monkeypatch.setattr(
        Card, "supports", lambda self, op: CpuDevice.supports(self, op) and not is_named(op, kinds)
    )


@pytest.mark.parametrize("cache", [None, "30%"])
def test_a_lacking_op_runs_on_the_cpu_with_a_warning(monkeypatch, caplog, cache):
    lacking(monkeypatch, "Attention", "MatMul Q8_0")
    with card_backend():
        np.testing.assert_array_equal(logits(backend="card", expert_cache=cache), logits())
    [warning] = warnings(caplog)
    assert warning.startswith("card:0 does not run Attention f16, MatMul Q8_0, so the CPU runs")
    assert "StoreKV" in warning
    # Three layers, each with 2 KiB of queries, keys and values going, and 1 KiB coming back.
    assert "3 stops of card:0, 9KiB of copies, 204KiB of weights read from RAM" in warning
    assert "1KiB more for each token before it" in warning


def test_weights_of_ops_on_the_cpu_are_not_uploaded():
    with card_backend() as opened:
        sizes = []
        for names in ([], ["matmul q8_0"]):
            runtime = start(backend="card", on_cpu=names)
            sizes.append(runtime.plan.stages[0].bytes["weights"])
            assert opened.card.allocated == sum(runtime.plan.stages[0].bytes.values())
            runtime.close()
    assert sizes[0] - sizes[1] == 3 * 256 * 272


@pytest.mark.parametrize("name", ["Atention", "MatMul Q4_X", " ", "OnHost", "Fused"])
def test_an_unknown_op_is_refused(name):
    with one_line_error("--on-cpu", "no op is called", "Choose from", "Sample"):
        open_engine(on_cpu=[name])


def test_names_of_other_models_ops_are_harmless(caplog):
    with card_backend():
        open_engine(backend="card", on_cpu="deltarule, MatMul q5_k").close()
    open_engine(on_cpu="MatMul").close()
    assert warnings(caplog) == []


def test_a_device_with_nothing_useful_left_is_refused():
    with card_backend(), one_line_error("none of", "--backend cpu", kind=UnavailableError):
        open_engine(backend="card", on_cpu="MatMul,ExpertRows,Attention")


def test_an_op_that_nothing_runs_is_refused(monkeypatch):
    monkeypatch.setattr(CpuDevice, "supports", lambda self, op: not isinstance(op, ops.Sample))
    with card_backend(), one_line_error("Neither card:0 nor the CPU", "Sample"):
        open_engine(backend="card")


def test_pages_in_ram_are_pinned_only_as_they_fill(caplog, monkeypatch):
    monkeypatch.setattr("esker.device.slabs._GROWTH_BYTES", 0)
    with card_backend(maps_pinned=True) as opened:
        with open_engine(backend="card") as engine:
            expected, on_card = engine.logits(some_tokens(1, 200)), opened.card.allocated
        with open_engine(backend="card", kv_place="host") as engine:
            page, before = engine._runtime.plan.stages[0].state.page.nbytes, opened.card.pinned
            assert opened.card.allocated < on_card
            for _ in range(2):
                np.testing.assert_array_equal(engine.logits(some_tokens(1, 200)), expected)
                assert opened.card.pinned - before == 4 * page
            opened.card.pin_limit = opened.card.pinned
            with one_line_error("pins no more", "--kv-place device", kind=MemoryBudgetError):
                engine.logits(some_tokens(1, 300))
            np.testing.assert_array_equal(engine.logits(some_tokens(1, 200)), expected)
    assert warnings(caplog) == []


def test_the_cpu_attends_for_a_card_that_cannot_read_ram(caplog):
    with card_backend():
        np.testing.assert_array_equal(logits(backend="card", kv_place="host"), logits())
    [warning] = warnings(caplog)
    assert "cannot read pages in RAM, so the CPU runs StoreKV f16, Attention f16" in warning


def test_pages_must_fit_in_ram():
    with card_backend(maps_pinned=True), one_line_error("of RAM", "Lower --context"):
        open_engine(backend="card", kv_place="host", context=1000, ram="1MiB")
