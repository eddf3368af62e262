"""Looks at each backend's devices from a child process.

A driver that crashes or hangs then harms nothing else, and no context stays on a card that is
not used.
"""

from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field, replace

from ..device import Backend, DeviceInfo, DeviceOptions, DeviceStatus
from ..device.session import status_of
from ..errors import EskerError
from ..host.apart import run_apart
from .backends import blaming, count_devices, own_settings
from .registry import find_backend, is_installed

DEADLINE = 60.0
"""Seconds for a child to start and open its devices."""


@dataclass(frozen=True)
class Sighting:
    backend: str
    index: int | None = None
    """None if the backend did not get as far as a device."""
    count: int = 0
    info: DeviceInfo | None = None
    status: DeviceStatus = field(default_factory=DeviceStatus)
    reason: str | None = None
    """Why there is no `info`."""
    crashed: bool = False
    """The process that looked crashed or hung."""

    @property
    def label(self) -> str:
        return self.backend if self.index is None else f"{self.backend}:{self.index}"


def survey(backends: Iterable[Backend], options: DeviceOptions) -> list[Sighting]:
    def look_at(backend: Backend) -> list[Sighting]:
        own = replace(options, settings=own_settings(backend.name, options.settings, shared=True))
        if is_installed(backend.name):
            return _look_from_children(backend.name, own)
        return [each for each in _look(backend, own, 0) if each.info or each.reason]

    with ThreadPoolExecutor() as pool:
        return [each for found in pool.map(look_at, backends) for each in found]


def _look(backend: Backend, options: DeviceOptions, first: int) -> Iterator[Sighting]:
    """Announces each device with an empty Sighting, so that a crash can be laid at its door."""
    try:
        count = count_devices(backend)
    except EskerError as error:
        yield Sighting(backend.name, reason=str(error))
        return
    for index in range(first, count):
        yield (sighting := Sighting(backend.name, index, count))
        try:
            with blaming(backend), backend.open(index, options) as device:
                sighting = replace(sighting, info=device.info, status=status_of(device))
        except EskerError as error:
            sighting = replace(sighting, reason=str(error))
        yield sighting


def _look_from_children(name: str, options: DeviceOptions, first: int = 0) -> list[Sighting]:
    sightings, ending = run_apart(_look_by_name, (name, options, first), DEADLINE)
    found = [each for each in sightings if each.info or each.reason]
    last = sightings[-1] if sightings else Sighting(name)
    if last not in found:
        reason = f"The {name} backend {ending}. Reinstall it and its driver."
        found.append(replace(last, reason=reason, crashed=True))
    if last.index is not None and last.index + 1 < last.count:
        found += _look_from_children(name, options, last.index + 1)
    return found


def _look_by_name(name: str, options: DeviceOptions, first: int) -> Iterator[Sighting]:
    return _look(find_backend(name), options, first)
