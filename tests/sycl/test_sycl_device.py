"""What conformance cannot see, on the processor's driver. These need icpx."""

import os
import struct
import subprocess
import sys
import time

import numpy as np
import pytest
import sycl_rig
from sycl_rig import COUNT, SOURCE, combine, open_session, prepare

from esker.device import Queue
from esker.errors import DeviceError, UnavailableError
from esker_simt import Address, Source
from esker_sycl import artifacts

pytestmark = pytest.mark.slow
OP_SDOT = 4450


def traced(*arguments):
    """The calls that the SYCL runtime made to its drivers."""
    result = subprocess.run(
        [sys.executable, sycl_rig.__file__, *arguments],
        env=os.environ | {"SYCL_UR_TRACE": "2"},
        capture_output=True,
        text=True,
        errors="replace",
        timeout=300,
    )
    assert result.returncode == 0, result.stderr[-2000:]
    return [line for line in (result.stdout + result.stderr).splitlines() if "<--- ur" in line]


def count(calls, *words):
    return sum(all(word in call for word in words) for call in calls)


def opcodes(path):
    words, at = [word for (word,) in struct.iter_unpack("<I", path.read_bytes())], 5
    while at < len(words):
        yield words[at] & 0xFFFF
        at += words[at] >> 16


def test_copies_within_the_host_keep_their_order_and_bypass_the_device():
    assert count(traced("copy_around"), "urEnqueueUSMMemcpy") == 2


@pytest.mark.parametrize(("kind", "graphs"), [("processor", "on"), ("card", "on"), ("card", "off")])
def test_kernels_may_follow_addresses_and_graphs_are_replayed(kind, graphs):
    calls = traced("count_through_a_table", kind, graphs)
    assert count(calls, "urKernelSetExecInfo", "USM_INDIRECT_ACCESS", "SUCCESS") >= 2
    launched = count(calls, "urEnqueueCommandBuffer"), count(calls, "urEnqueueKernelLaunch")
    assert launched == ((3, 0) if graphs == "on" else (0, 6))


@pytest.mark.parametrize(("graph", "host_task"), [(False, True), (True, True), (True, False)])
def test_no_call_waits_for_the_device_but_the_other_queue_does(graph, host_task):
    session = open_session()
    device, (flag, copied) = session.device, session.pinned(np.int32, 2, 1)
    run = prepare(session, ["await_host"], Address(flag.ctypes.data), graph=graph)
    run()
    run()
    if host_task:
        device.download(copied, flag.ctypes.data)
    run()
    device.after(device.record(), Queue.COPY)
    event = device.record(Queue.COPY)
    time.sleep(0.3)
    assert not event.done()
    flag[0] = 7
    session.wait(event)
    assert not host_task or copied[0] == 7


@pytest.mark.parametrize(("kernel", "expected"), [("product_then_sum", 0.0), ("fused", 2.0**-26)])
def test_only_fma_is_fused(kernel, expected):
    factor, term = np.full(COUNT, 1 + 2.0**-13, "f4"), np.full(COUNT, -1 - 2.0**-12, "f4")
    assert set(combine(open_session(), kernel, factor, factor, term)) == {expected}


def check_byte_products(session):
    a, b = np.random.default_rng(0).integers(-128, 128, (2, COUNT, 4), np.int8)
    a[0], b[0], a[1], b[1] = -128, -128, 127, -128
    start = np.arange(COUNT, dtype=np.int32)
    expected = start + (a.astype(int) * b).sum(1)
    assert np.array_equal(combine(session, "byte_products", a, b, start), expected)


@pytest.mark.parametrize("dot", ["native", "portable"])
def test_the_dot_product_is_an_instruction_only_if_native(dot):
    check_byte_products(open_session(dot=dot))
    module = artifacts.module(SOURCE, 16, dot == "native").path()
    assert (OP_SDOT in opcodes(module)) == (dot == "native")


def test_a_driver_that_refuses_the_dot_product_gets_the_other_module(monkeypatch, caplog):
    session, native = open_session("card"), artifacts.module(SOURCE, 16, True).name
    load = session.device._load

    def refusing(name, spirv):
        if name == native:
            raise DeviceError("unresolved __spirv_SDotKHR")
        return load(name, spirv)

    monkeypatch.setattr(session.device, "_load", refusing)
    check_byte_products(session)
    assert "without its dot product" in caplog.text


@pytest.mark.parametrize("settings", [{"lanes": "8"}, {"dot": ""}, {"isa": "avx2"}])
def test_a_wrong_setting_gets_the_right_ones(settings):
    with pytest.raises(UnavailableError, match=r"lanes=16\|32\|64, dot="):
        open_session(**settings)


def test_a_kernel_that_does_not_build_is_named_with_its_line(tmp_path):
    (tmp_path / "broken.c").write_text('#include "common.h"\nint x = nothing;\n')
    with pytest.raises(DeviceError, match=r"broken\.c:2:.*nothing"):
        open_session().device.load_module(Source(str(tmp_path / "broken.c")))


@pytest.mark.parametrize("kind", ["processor", "card"])
def test_a_missing_kernel_is_an_error(kind):
    device = open_session(kind).device
    with pytest.raises(DeviceError, match="SYCL failed in find"):
        device.find_kernel(device.load_module(SOURCE), "esker_absent")
