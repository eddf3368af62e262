"""The forms of the dialect that the driver for processors would not choose by itself."""

import subprocess
import sys
from dataclasses import replace

import numpy as np
import pyopencl as cl
import pytest

from esker.api.devices import DeviceChoice, open_device
from esker.device import DeviceOptions
from esker_conformance.test_matrices import matmul_case
from esker_opencl.building import compiler_input
from esker_opencl.dialect import Dialect
from esker_opencl.discovery import usable_devices
from esker_opencl.local_shuffles import with_exchange
from esker_simt import catalogue

# Between them these run every kernel that shuffles, and few of their other specialisations.
_SHUFFLING = (
    "test_rows or test_sample or test_streams or test_convolution or test_delta_rule"
    " or test_select_blocks or test_store_block_keys or test_sparse_attention_at"
    " or test_attention_far or (k8v4 and 256) or test_expert_op or (test_matrices and Q8_0)"
    " or test_layer_norm or (test_full_attention and 72)"
)


def test_local_memory_is_handed_down_to_each_shuffle():
    header = """
DEV float swapped(float x) { return SHUFFLE_XOR(x, 1); }
#define TWICE(x) swapped(swapped(x))
DEV float idle(float x) { return x; }  // not swapped(x)
DEV float through_macro(float x) { return idle(TWICE(x)); }
"""
    kernels = "KERNEL(swapped, 64, int n) { through_macro(n); }\nKERNEL(b, 8, int n) { idle(n); }"
    expected = """
DEV float swapped(LOCAL float* exchange, float x) { return SHUFFLE_XOR(exchange, x, 1); }
#define TWICE(x) swapped(exchange, swapped(exchange, x))
DEV float idle(float x) { return x; }
DEV float through_macro(LOCAL float* exchange, float x) { return idle(TWICE(x)); }
KERNEL(swapped, 64, int n) { SHARED(float, exchange, 64); through_macro(exchange, n); }
KERNEL(b, 8, int n) { idle(n); }
"""
    assert "".join(with_exchange([header, kernels])).split() == expected.split()


@pytest.mark.slow
@pytest.mark.parametrize("form", [{"shuffles": "local"}, {"dot": "khr"}])
def test_a_product_is_right_in_this_form(form):
    with open_device(DeviceChoice("opencl"), DeviceOptions(1)) as device:
        assert "cl_khr_integer_dot_product" in usable_devices()[0].extensions
        device.dialect = replace(device.dialect, **form)
        matmul_case(np.random.default_rng(0), ["Q8_0"], 1, 1184, [19]).check(device)


@pytest.mark.slow
def test_long_sums_keep_their_order_without_sub_groups():
    """One row and several have kernels of their own, which must still agree to the last bit."""
    with open_device(DeviceChoice("opencl"), DeviceOptions(1, {"shuffles": "local"})) as device:
        case = matmul_case(np.random.default_rng(0), ["F16"], 5, 3328, [64])
        case.check_rows_are_independent(device)


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore::UserWarning")
def test_every_file_compiles_without_sub_groups():
    context = cl.Context(usable_devices()[:1])
    for source in {source.file: source for source in catalogue(32)}.values():
        with compiler_input(source, Dialect(32, "local", "plain")) as (text, options):
            cl.Program(context, text).compile(options)


@pytest.mark.slow
def test_conformance_without_sub_groups():
    """A shuffle that only some of a block's threads reach would fail here."""
    command = [sys.executable, "-m", "pytest", "--pyargs", "esker_conformance", "-q"]
    command += ["--backend=opencl", "--backend-option=shuffles=local", "-m", "not slow", "-k"]
    command += [_SHUFFLING]
    done = subprocess.run(command, capture_output=True, text=True, timeout=1800)
    assert done.returncode == 0, done.stdout[-3000:]
