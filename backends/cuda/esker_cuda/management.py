"""What the driver's management library says: it needs no context, and counts as nvidia-smi does."""

import os

import pynvml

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


class MemoryMeter:
    """Make it before the context exists."""

    def __init__(self, pci_bus_id: str) -> None:
        self._card = pynvml.nvmlDeviceGetHandleByPciBusId(pci_bus_id)
        self._before = self._card_used()

    def in_use(self) -> int:
        """This process's memory. Containers and WSL hide that, and then it is the card's rise."""
        try:
            processes = pynvml.nvmlDeviceGetComputeRunningProcesses(self._card)
        except pynvml.NVMLError:
            processes = []
        own = [each.usedGpuMemory for each in processes if each.pid == os.getpid()]
        return int(own[0]) if own and own[0] else max(0, self._card_used() - self._before)

    def _card_used(self) -> int:
        return int(pynvml.nvmlDeviceGetMemoryInfo(self._card).used)
