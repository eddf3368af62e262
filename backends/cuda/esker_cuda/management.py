"""What the driver's management library says: it needs no context, and counts as nvidia-smi does."""

import os
from collections.abc import Callable
from typing import Any

import pynvml

from esker.device import DeviceStatus
from esker.errors import UnavailableError


def check_driver() -> str:
    """The driver's version."""
    try:
        pynvml.nvmlInit()
        return str(pynvml.nvmlSystemGetDriverVersion())
    except pynvml.NVMLError as error:
        raise UnavailableError(
            f"NVIDIA's driver does not answer ({error}). Install it, if there is such a card."
        ) from error


def card_status(pci_bus_id: str) -> DeviceStatus:
    card = pynvml.nvmlDeviceGetHandleByPciBusId(pci_bus_id)
    rates = _ask(pynvml.nvmlDeviceGetUtilizationRates, card)
    memory = _ask(pynvml.nvmlDeviceGetMemoryInfo, card)
    checks = [_ask(check, card) for check in (_slowdown, _uncorrected_errors, _worn_rows, _lanes)]
    return DeviceStatus(
        None if rates is None else rates.gpu / 100,
        None if memory is None else int(memory.free),
        tuple(filter(None, checks)) if "" in checks or any(checks) else None,
    )


def _ask(question: Callable[[Any], Any], card: Any) -> Any:
    """None where the card does not keep that figure."""
    try:
        return question(card)
    except pynvml.NVMLError:
        return None


def _slowdown(card: Any) -> str:
    reasons = pynvml.nvmlDeviceGetCurrentClocksThrottleReasons(card)
    heat = pynvml.nvmlClocksThrottleReasonSwThermalSlowdown
    if reasons & (heat | pynvml.nvmlClocksThrottleReasonHwThermalSlowdown):
        return "It is slowing down because it is too hot. Check its cooling."
    if reasons & pynvml.nvmlClocksThrottleReasonHwPowerBrakeSlowdown:
        return "Its power supply is slowing it down. Check the supply and its cables."
    return ""


def _uncorrected_errors(card: Any) -> str:
    kind = pynvml.NVML_MEMORY_ERROR_TYPE_UNCORRECTED
    if errors := pynvml.nvmlDeviceGetTotalEccErrors(card, kind, pynvml.NVML_VOLATILE_ECC):
        return f"It has had {errors} uncorrected errors, so results may be wrong. Have it checked."
    return ""


def _worn_rows(card: Any) -> str:
    _, _, pending, failed = pynvml.nvmlDeviceGetRemappedRows(card)
    if failed:
        return "It could not replace faulty memory. Have it checked."
    return "It has faulty memory to replace. Restart the machine." if pending else ""


def _lanes(card: Any) -> str:
    now = pynvml.nvmlDeviceGetCurrPcieLinkWidth(card)
    if now < (most := pynvml.nvmlDeviceGetMaxPcieLinkWidth(card)):
        return f"It uses {now} of its {most} PCIe lanes, which slows copies. Check its slot."
    return ""


_contexts: dict[str, int] = {}
_UNCOUNTED_CONTEXT = 512 << 20
"""An allowance, where the driver gives no count."""


class MemoryMeter:
    """Make it before the context exists."""

    def __init__(self, pci_bus_id: str) -> None:
        self._card = pynvml.nvmlDeviceGetHandleByPciBusId(pci_bus_id)
        self._id = pci_bus_id
        used = self._card_used()
        self._before = None if used is None else used - _contexts.get(pci_bus_id, 0)

    def context_bytes(self) -> int:
        """Once it exists. It outlasts this device, so a later meter must know of it."""
        if (nbytes := self.in_use()) is None:
            return _UNCOUNTED_CONTEXT
        _contexts.setdefault(self._id, nbytes)
        return nbytes

    def in_use(self) -> int | None:
        """This process's memory. Containers and WSL hide that, and then it is the card's rise."""
        processes = _ask(pynvml.nvmlDeviceGetComputeRunningProcesses, self._card) or []
        own = [each.usedGpuMemory for each in processes if each.pid == os.getpid()]
        if own and own[0]:
            return int(own[0])
        used = self._card_used()
        return None if used is None or self._before is None else max(0, used - self._before)

    def _card_used(self) -> int | None:
        """A card that is cut into MIG slices tells only a privileged user."""
        memory = _ask(pynvml.nvmlDeviceGetMemoryInfo, self._card)
        return None if memory is None else int(memory.used)
