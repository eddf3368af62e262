"""The interface between the core and a backend."""

from .host import HostDevice, ReferenceDevice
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
