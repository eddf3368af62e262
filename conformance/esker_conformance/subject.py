"""The device that a run of pytest checks."""

from collections.abc import Mapping
from functools import cache
from typing import Any

import pytest

from esker.api.devices import DeviceChoice, find_device, open_device
from esker.device import Device, DeviceOptions
from esker.errors import EskerError
from esker.host.sizes import format_size

THREADS = 3
"""Odd, so that work does not divide evenly."""

Settings = Mapping[str, str]


def open_subject(config: pytest.Config, settings: Settings, threads: int = THREADS) -> Device:
    return open_device(_choice(config), DeviceOptions(threads, settings))


@cache
def variants(config: pytest.Config) -> dict[str, Settings]:
    """The backend's own, under the user's settings, by a name for each."""
    choice = _choice(config)
    named: dict[str, Settings] = {}
    merged = [{**each, **_wishes(config)} for each in find_device(choice).variants()]
    for variant in merged:
        name = "-".join([choice.backend, *dict.fromkeys(variant.values())])
        if variant not in named.values():
            named[f"{name}-{len(named)}" if name in named else name] = variant
    return named


@cache
def description(config: pytest.Config) -> dict[str, Any]:
    """Raises EskerError if the device does not open. Its identity is nobody else's business."""
    with open_subject(config, _wishes(config)) as device:
        info, problems = device.info, device.status().problems
    return {
        "device": info.label,
        "name": info.name,
        "driver": info.driver,
        "memory": f"{format_size(info.free_memory)} free",
        "kind": "processor" if info.is_host else info.kind,
        "precision": info.precision,
        "watchdog": info.watchdog,
        "problems": list(problems or ()),
        "variants": [
            " ".join(map("=".join, variant.items())) or "default"
            for variant in variants(config).values()
        ],
    }


def _choice(config: pytest.Config) -> DeviceChoice:
    return DeviceChoice(config.getoption("backend"), config.getoption("device_index"))


def _wishes(config: pytest.Config) -> dict[str, str]:
    pairs = [each.split("=", 1) for each in config.getoption("backend_option")]
    if any(len(pair) != 2 for pair in pairs):
        raise EskerError("A backend option has no value. Write it as NAME=VALUE.")
    return dict(pairs)
