"""Names a card in the same way under every driver."""

import ctypes
import uuid
from typing import Any

import pyopencl as cl

_PCI_BUS_INFO_KHR, _UUID_KHR = 0x410F, 0x106A
_PCI_BUS_ID_NV, _PCI_SLOT_ID_NV, _PCI_DOMAIN_ID_NV = 0x4008, 0x4009, 0x400A
_TOPOLOGY_AMD, _TOPOLOGY_PCIE = 0x4037, 1


def unwrapped(name: str) -> Any:
    """A call that pyopencl does not wrap. Its module leads to the loader that it uses."""
    return getattr(ctypes.CDLL(cl._cl.__file__), name)


def query(device: Any, name: int, nbytes: int) -> bytes | None:
    answer = ctypes.create_string_buffer(nbytes)
    handle, size = ctypes.c_void_p(device.int_ptr), ctypes.c_size_t(nbytes)
    return None if unwrapped("clGetDeviceInfo")(handle, name, size, answer, None) else answer.raw


def identity_of(device: Any) -> str | None:
    """Its PCI address, or failing that its UUID."""
    if address := _pci_address(device):
        return "{:04x}:{:02x}:{:02x}.{:x}".format(*address)
    code = query(device, _UUID_KHR, 16) if "cl_khr_device_uuid" in device.extensions else None
    return str(uuid.UUID(bytes=code)) if code and any(code) else None


def _pci_address(device: Any) -> list[int] | None:
    def numbers(name: int, count: int) -> list[int]:
        return list(memoryview(query(device, name, 4 * count) or b"").cast("I"))

    if "cl_khr_pci_bus_info" in device.extensions and (address := numbers(_PCI_BUS_INFO_KHR, 4)):
        return address
    if "cl_nv_device_attribute_query" in device.extensions:
        bus, slot = numbers(_PCI_BUS_ID_NV, 1), numbers(_PCI_SLOT_ID_NV, 1)
        domain = numbers(_PCI_DOMAIN_ID_NV, 1) or [0]
        return [*domain, *bus, *divmod(slot[0], 8)] if bus and slot else None
    if "cl_amd_device_attribute_query" in device.extensions:
        topology = query(device, _TOPOLOGY_AMD, 24)  # a type, 17 spare bytes, and the address
        return [0, *topology[21:]] if topology and topology[0] == _TOPOLOGY_PCIE else None
    return None
