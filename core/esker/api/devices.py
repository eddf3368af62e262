"""Finds and opens the device that the settings name."""

import logging
import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

from ..device import API_VERSION, Backend, Device, DeviceOptions
from ..errors import EskerError, UnavailableError
from ..hooks.registry import backends, find_backend
from ..host import usable_cores
from ..host.settings import Settings
from ..host.sizes import parse_size

log = logging.getLogger(__name__)

HOST_BACKEND = "cpu"


@dataclass(frozen=True)
class DeviceChoice:
    backend: str
    index: int = 0
    budget: int | None = None


def chosen_device(settings: Settings) -> DeviceChoice:
    if not settings.device:
        return DeviceChoice(settings.backend)
    if len(settings.device) > 1:
        raise EskerError("A model runs on one device for now. Give --device once.")
    match = re.fullmatch(r"([\w-]+)(?::(\d{1,9}))?(?:=(.+))?", settings.device[0])
    if not match or (match[1] == "auto" and match[2]):
        raise EskerError(f"{settings.device[0]!r} is no device. Write it like cuda:0=8GiB.")
    if settings.backend not in ("auto", match[1]):
        raise EskerError(f"--backend {settings.backend} contradicts --device. Give only one.")
    try:
        budget = parse_size(match[3]) if match[3] else None
    except ValueError as error:
        raise EskerError(f"--device: {error}.") from None
    if budget == 0:  # on the CPU it would pass for no budget
        raise EskerError("--device has a budget of nothing. Write it like cuda:0=8GiB.")
    return DeviceChoice(match[1], int(match[2] or 0), budget)


def device_options(settings: Settings) -> DeviceOptions:
    return DeviceOptions(settings.threads or usable_cores(), settings.option)


def count_devices(backend: Backend) -> int:
    if backend.api != API_VERSION:
        raise UnavailableError(
            f"The {backend.name} backend is for interface {backend.api}, and esker has"
            f" {API_VERSION}. Update the older of the two."
        )
    with _blaming(backend):
        count = backend.count()
    if not count:
        raise UnavailableError(f"The {backend.name} backend finds no device. Check the driver.")
    return count


@contextmanager
def _blaming(backend: Backend) -> Iterator[None]:
    """A driver or a plugin can fail in any way, and other backends must still work."""
    try:
        yield
    except EskerError:
        raise
    except Exception as error:
        raise UnavailableError(
            f"The {backend.name} backend does not start ({error!r}). Reinstall it and its driver."
        ) from error


def find_device(choice: DeviceChoice) -> Backend:
    backend = find_backend(choice.backend)
    if choice.index >= (count := count_devices(backend)):
        raise UnavailableError(
            f"There is no {backend.name}:{choice.index}, only {count} such devices."
            " See `esker devices`."
        )
    return backend


def open_device(choice: DeviceChoice, options: DeviceOptions) -> Device:
    if choice.backend == "auto":
        return _open_best(options)
    backend = find_device(choice)
    with _blaming(backend):
        return backend.open(choice.index, options)


def _open_best(options: DeviceOptions) -> Device:
    for backend in sorted(backends().values(), key=lambda backend: -backend.priority):
        if backend.priority > 0:
            try:
                return open_device(DeviceChoice(backend.name), options)
            except EskerError as error:
                log.warning("Not using %s: %s", backend.name, error)
    return open_device(DeviceChoice(HOST_BACKEND), options)


def describe_devices(options: DeviceOptions) -> Iterator[dict[str, Any]]:
    for backend in backends().values():
        try:
            count = count_devices(backend)
        except EskerError as error:
            yield {"backend": backend.name, "available": False, "reason": str(error)}
            continue
        for index in range(count):
            found = {"backend": backend.name, "device": f"{backend.name}:{index}"}
            try:
                with _blaming(backend), backend.open(index, options) as device:
                    info = device.info
            except EskerError as error:
                yield found | {"available": False, "reason": str(error)}
                continue
            details = {"name": info.name, "driver": info.driver, "free_memory": info.free_memory}
            yield {**found, "available": True, "reason": None, **details}
