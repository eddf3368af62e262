"""The device under test, once for each of its backend's variants."""

import zlib
from collections.abc import Iterator

import numpy as np
import pytest

from esker.api.devices import HOST_BACKEND, DeviceChoice, find_device, open_device
from esker.device import Device, DeviceOptions
from esker.errors import EskerError

THREADS = 3
"""Odd, so that work does not divide evenly."""


def _choice(config: pytest.Config) -> DeviceChoice:
    return DeviceChoice(config.getoption("backend"), config.getoption("device_index"))


def pytest_generate_tests(metafunc: pytest.Metafunc) -> None:
    if "device" not in metafunc.fixturenames:
        return
    choice = _choice(metafunc.config)
    try:
        variants = find_device(choice).variants()
    except EskerError as error:
        pytest.exit(str(error), returncode=1)
    names = ["-".join([choice.backend, *dict.fromkeys(variant.values())]) for variant in variants]
    metafunc.parametrize("device", variants, ids=names, indirect=True, scope="session")


@pytest.fixture(scope="session")
def device(request: pytest.FixtureRequest) -> Iterator[Device]:
    with open_device(_choice(request.config), DeviceOptions(THREADS, request.param)) as opened:
        yield opened


@pytest.fixture(scope="session")
def cpu() -> Iterator[Device]:
    with open_device(DeviceChoice(HOST_BACKEND), DeviceOptions(2)) as opened:
        yield opened


@pytest.fixture
def rng(request: pytest.FixtureRequest) -> np.random.Generator:
    """Seeded by the case, and the same on every device."""
    parameters = getattr(getattr(request.node, "callspec", None), "params", {})
    own = [(name, str(value)) for name, value in parameters.items() if name != "device"]
    return np.random.default_rng(zlib.crc32(repr((request.node.originalname, own)).encode()))
