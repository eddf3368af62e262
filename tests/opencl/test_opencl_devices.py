"""What the backend makes of drivers that are not here. Stand-ins answer its questions."""

import struct
from itertools import count
from types import SimpleNamespace

import pyopencl as cl
import pytest

from esker.errors import UnavailableError
from esker_opencl import dialect, discovery, identity
from esker_opencl.dialect import Dialect, dialect_for

_HANDLES = count(1)
SUB_GROUPS = "cl_khr_subgroup_shuffle cl_intel_required_subgroup_size"


@pytest.fixture(autouse=True)
def _stand_ins_answer(monkeypatch):
    for module in identity, dialect:
        monkeypatch.setattr(module, "query", lambda device, name, _: device.answers.get(name))


def driver(vendor, extensions, answers, **more):
    plain = {"version": "OpenCL 3.0", "type": cl.device_type.GPU, "host_unified_memory": 0}
    return SimpleNamespace(
        platform=SimpleNamespace(vendor=vendor),
        extensions=extensions,
        answers=answers,
        int_ptr=next(_HANDLES),
        **plain | more,
    )


def nvidia(major, minor):
    place = {0x4008: struct.pack("I", 0x41), 0x4009: struct.pack("I", 3 << 3 | 1)}
    capability = {"compute_capability_major_nv": major, "compute_capability_minor_nv": minor}
    return driver("NVIDIA Corporation", "cl_nv_device_attribute_query", place, **capability)


def rocm():
    topology = {0x4037: struct.pack("I17x3B", 1, 0xC3, 0, 0)}
    return driver("AMD", "cl_amd_device_attribute_query", topology, version="OpenCL 2.0 AMD-APP")


def arc(bus, **more):
    answers = {0x410F: struct.pack("4I", 0, bus, 0, 0), 0x4108: struct.pack("3N", 8, 16, 32)}
    extensions = f"{SUB_GROUPS} cl_khr_pci_bus_info cl_khr_integer_dot_product"
    return driver("Intel(R) Corporation", extensions, answers, **more)


def mesa(bus):
    extensions = "cl_khr_subgroup_shuffle cl_khr_pci_bus_info cl_khr_integer_dot_product"
    return driver("Mesa/X.org", extensions, {0x410F: struct.pack("4I", 0, bus, 0, 0)})


@pytest.mark.parametrize(
    ("device", "settings", "expected"),
    [
        (nvidia(6, 0), {}, Dialect(32, "ptx", "plain")),
        (nvidia(6, 1), {}, Dialect(32, "ptx", "ptx")),
        (nvidia(12, 0), {"lanes": "64"}, Dialect(64, "local", "ptx")),
        (rocm(), {}, Dialect(32, "local", "plain", "CL2.0")),
        (arc(3), {}, Dialect(16, "sub_groups", "plain")),
        (arc(3), {"lanes": "32"}, Dialect(32, "sub_groups", "plain")),
        (arc(3), {"lanes": "64"}, Dialect(64, "local", "plain")),
        (arc(3), {"shuffles": "local"}, Dialect(16, "local", "plain")),
        (mesa(3), {}, Dialect(32, "local", "khr")),
    ],
)
def test_each_driver_gets_the_forms_that_it_has(device, settings, expected):
    assert dialect_for(device, settings) == expected


@pytest.mark.parametrize("settings", [{"lanes": "8"}, {"shuffles": "ptx"}, {"isa": "avx2"}])
def test_a_wrong_setting_is_told_the_right_ones(settings):
    with pytest.raises(UnavailableError, match=r"no setting .* lanes=64 and shuffles=local"):
        dialect_for(arc(3), settings)


def test_a_card_is_named_by_its_place_or_else_its_uuid():
    assert identity.identity_of(nvidia(8, 6)) == "0000:41:03.1"
    assert identity.identity_of(rocm()) == identity.identity_of(mesa(0xC3)) == "0000:c3:00.0"
    with_uuid = driver("Arm", "cl_khr_device_uuid", {0x106A: bytes(range(16))})
    assert identity.identity_of(with_uuid) == "00010203-0405-0607-0809-0a0b0c0d0e0f"
    assert identity.identity_of(driver("Arm", "cl_khr_device_uuid", {0x106A: bytes(16)})) is None


def test_a_card_under_two_drivers_counts_once_under_the_better():
    processor = driver("PoCL", "", {}, type=cl.device_type.CPU, host_unified_memory=1)
    integrated, first, second = arc(0, host_unified_memory=1), arc(3), arc(4)
    nameless = [driver("Other", "", {}) for _ in range(2)]
    found = [processor, integrated, mesa(3), first, second, *nameless]
    assert discovery.best_of_each(found) == [first, second, *nameless, integrated, processor]


def test_a_failing_driver_hides_no_other(monkeypatch):
    def fail():
        raise cl.RuntimeError("its card is gone")

    card, too_old = arc(3, svm_capabilities=1), arc(4, version="OpenCL 1.2")
    platforms = [SimpleNamespace(get_devices=each) for each in (fail, lambda: [too_old, card])]
    monkeypatch.setattr(cl, "get_platforms", lambda: platforms)
    assert discovery.usable_devices.__wrapped__() == [card]
