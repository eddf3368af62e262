"""Opening the device, its pool, and the dispatcher's way in."""

import os
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import cpu_cases as cases
import numpy as np
import psutil
import pytest

from esker.device import DeviceOptions
from esker.errors import DeviceError, UnavailableError
from esker.experts.native import library
from esker.tensor import EXPERTS, Bindings, BlockType, Program, Tensor, Weight, doorbell, ops
from esker_cpu import esker_backends

(BACKEND,) = esker_backends()


@pytest.fixture
def device():
    with BACKEND.open(0, DeviceOptions(4)) as opened:
        yield opened


@pytest.fixture
def rng():
    return np.random.default_rng(0)


def test_variants_are_what_the_system_reports(device):
    flags = set(Path("/proc/cpuinfo").read_text().split())
    avx512 = {"avx512f", "avx512bw", "avx512dq", "avx512vl", "avx512_vnni"}
    needs = {
        "avx512vbmi": avx512 | {"avx512vbmi", "gfni"},
        "avx512": avx512,
        "avx2": {"avx2", "fma", "f16c"},
        "avx": {"avx"},
        "baseline": set(),
    }
    expected = [name for name, needed in needs.items() if needed <= flags]
    assert [variant["isa"] for variant in BACKEND.variants()] == expected
    assert device.info.driver.split()[0] == expected[0]


@pytest.mark.parametrize(
    ("index", "options", "message"),
    [
        (0, DeviceOptions(1, {"isa": "neon\n"}), r"no instruction set 'neon\\n'.*baseline"),
        (0, DeviceOptions(1, {"tile": "4"}), "no setting 'tile'"),
        (0, DeviceOptions(0), "0 threads"),
        (1, DeviceOptions(1), "cpu:1"),
    ],
)
def test_a_bad_request_gets_one_line(index, options, message):
    with pytest.raises(UnavailableError, match=message) as error:
        BACKEND.open(index, options)
    assert "\n" not in str(error.value)


def test_shapes_that_the_kernels_cannot_take_are_refused(device, rng):
    x = Tensor(32)
    foreign = Weight("w", BlockType("IQ9", 999, 32, 9), (1, 32), np.zeros((1, 9), np.uint8))
    refused = [
        cases.matmul(rng, 1, ["F16"], columns=12).ops[0],
        ops.MatMul(x, (foreign,), 1, (Tensor(1),)),
        ops.RmsNorm(x, cases.random_weight(rng, "F16", 32), 1e-6, x.like()),
        *cases.attention(rng, [0], [0], 48, 1).ops,
        *cases.attention(rng, [0], [0], 288, 1).ops,
        cases.attention(rng, [0], [0], 32, 65).ops[1],
        doorbell.Ring(cases.experts(rng, 1, ["F32"] * 3).ops[0].bank, x, x, x),
    ]
    for op in refused:
        assert not device.supports(op)
        with pytest.raises(DeviceError):
            device.compile(Program((op,)), Bindings({}))


def test_a_launch_on_a_closed_device_is_an_error(device):
    executable = device.compile(Program(()), Bindings({}))
    device.close()
    with pytest.raises(DeviceError, match="closed"):
        executable.launch(1, 0)


def test_the_pool_sleeps_when_idle_and_ends_when_closed(rng):
    def threads():
        return {t.id: t.user_time + t.system_time for t in psutil.Process().threads()}

    others = set(threads())
    with BACKEND.open(0, DeviceOptions(4)) as device:
        workers = set(threads()) - others
        assert len(workers) == 3
        cases.matmul(rng, 9, ["Q8_0"]).run(device)
        time.sleep(0.1)
        before = threads()
        time.sleep(1)
        assert sum(threads()[worker] - before[worker] for worker in workers) < 0.015
    time.sleep(0.1)
    assert not workers & set(threads())


def through_worker(device, case):
    """Its rows, and how often it showed progress."""
    ffi, worker, (op,) = library()[0], device.expert_worker(), case.ops
    out, progress = np.full((case.rows, op.out.width), 7, np.float32), np.zeros(1, np.int32)
    arrays = (case.values[op.x], case.values[op.ids], case.tables[EXPERTS.name], out, progress)
    shape = (op.bank.hidden, op.bank.width, op.bank.count, op.bank.top_k, case.rows)
    pointers = [ffi.cast("void *", array.ctypes.data) for array in arrays]
    job = ffi.new("esker_expert_job *", [[t.id for t in op.bank.types], *shape, *pointers])
    ffi.cast("esker_expert_fn", worker.function)(ffi.cast("void *", worker.context), job)
    return out, progress[0]


def test_the_dispatcher_gets_the_same_rows_while_programs_run(device, rng):
    jobs = [cases.experts(rng, rows, ["Q4_K", "Q4_K", "Q6_K"]) for rows in (1, 32, 4)] * 20
    with ThreadPoolExecutor(1) as dispatcher:
        handed = dispatcher.map(lambda case: through_worker(device, case), jobs, timeout=120)
        launched = [case.run(device)[0] for case in jobs]
        for (actual, progress), expected in zip(handed, launched, strict=True):
            np.testing.assert_array_equal(actual, expected)
            assert progress


@pytest.mark.parametrize("rows", [1, 4, 300])
def test_experts_wait_for_inputs_whose_thread_has_lost_its_core(rng, rows):
    jobs = [cases.experts(rng, rows, ["Q4_K", "Q4_K", "Q6_K"]) for _ in range(3)]
    with (
        BACKEND.open(0, DeviceOptions(1)) as alone,
        BACKEND.open(0, DeviceOptions(4 * os.cpu_count())) as crowd,
    ):
        expected = [through_worker(alone, case)[0] for case in jobs]
        for case, rows_alone in 40 * list(zip(jobs, expected, strict=True)):
            np.testing.assert_array_equal(through_worker(crowd, case)[0], rows_alone)


def test_a_long_job_keeps_showing_progress(device, rng):
    assert through_worker(device, cases.experts(rng, 2048, ["Q4_K", "Q4_K", "Q6_K"]))[1] > 2
