"""The interface between the core and a backend."""

from .host import HostDevice
from .interface import (
    API_VERSION,
    Backend,
    Buffer,
    Device,
    DeviceInfo,
    DeviceOptions,
    DeviceStatus,
    Event,
    Executable,
    ExpertWorker,
    Queue,
)
from .reference import ReferenceDevice

__all__ = [
    "API_VERSION",
    "Backend",
    "Buffer",
    "Device",
    "DeviceInfo",
    "DeviceOptions",
    "DeviceStatus",
    "Event",
    "Executable",
    "ExpertWorker",
    "HostDevice",
    "Queue",
    "ReferenceDevice",
]
