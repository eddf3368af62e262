"""What NVIDIA's driver says of the first card: its limits, and the VRAM that a process holds."""

import os
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any

from .children import BenchmarkError

POLL_SECONDS = 0.05
PCIE_LANE_BYTES_PER_SECOND = {1: 0.25e9, 2: 0.5e9, 3: 0.985e9, 4: 1.969e9, 5: 3.938e9, 6: 7.563e9}


class Card:
    def __init__(self) -> None:
        try:
            import pynvml
        except ImportError as error:
            raise BenchmarkError("counting VRAM needs `pip install nvidia-ml-py`") from error
        self._nvml: Any = pynvml
        # Makes CUDA number the cards as NVML does, in the engines that we start.
        os.environ["CUDA_DEVICE_ORDER"] = "PCI_BUS_ID"
        first = os.environ.get("CUDA_VISIBLE_DEVICES", "0").split(",")[0]
        try:
            pynvml.nvmlInit()
            if first.isdigit():
                self._handle = pynvml.nvmlDeviceGetHandleByIndex(int(first))
            else:
                self._handle = pynvml.nvmlDeviceGetHandleByUUID(first)
            self.name = str(pynvml.nvmlDeviceGetName(self._handle))
        except pynvml.NVMLError as error:
            raise BenchmarkError(f"this workload needs an NVIDIA card: {error}") from error

    def used(self) -> int:
        return int(self._nvml.nvmlDeviceGetMemoryInfo(self._handle).used)

    def used_by(self, pid: int) -> int | None:
        """None where the driver does not say, as in many containers."""
        with suppress(self._nvml.NVMLError):
            for process in self._nvml.nvmlDeviceGetComputeRunningProcesses(self._handle):
                if process.pid == pid and process.usedGpuMemory:
                    return int(process.usedGpuMemory)
        return None

    def settle(self) -> int:
        """The VRAM in use, once the driver has finished with a process that just ended."""
        used = self.used()
        for _ in range(25):
            time.sleep(0.2)
            used, before = self.used(), used
            if used == before:
                break
        return used

    def nominal_bandwidths(self) -> tuple[float, float] | None:
        """Bytes per second of VRAM and of the PCIe link."""
        nvml, handle = self._nvml, self._handle
        with suppress(nvml.NVMLError, KeyError):
            megahertz = nvml.nvmlDeviceGetMaxClockInfo(handle, nvml.NVML_CLOCK_MEM)
            vram = 2 * megahertz * 1e6 * nvml.nvmlDeviceGetMemoryBusWidth(handle) / 8
            lane = PCIE_LANE_BYTES_PER_SECOND[nvml.nvmlDeviceGetMaxPcieLinkGeneration(handle)]
            return vram, lane * nvml.nvmlDeviceGetMaxPcieLinkWidth(handle)
        return None


class VramGauge:
    """One process's peak VRAM. Make it before the process starts, and then `follow` that."""

    def __init__(self, card: Card | None) -> None:
        self._card = card
        self._baseline = card.settle() if card else 0
        self._pid = -1
        self._own = self._rise = 0

    def follow(self, pid: int) -> None:
        self._pid = pid

    @property
    def peak(self) -> int:
        return self._own or self._rise

    @property
    def counted(self) -> str:
        return "per process" if self._own else "as the device's rise"

    @contextmanager
    def watching(self) -> Iterator[None]:
        self._own = self._rise = 0
        done = threading.Event()

        def poll() -> None:
            while not done.wait(POLL_SECONDS):
                self._sample()

        poller = threading.Thread(target=poll, daemon=True)
        poller.start()
        try:
            yield
        finally:
            done.set()
            poller.join(timeout=10)
        self._sample()

    def _sample(self) -> None:
        if self._card:
            self._own = max(self._own, self._card.used_by(self._pid) or 0)
            self._rise = max(self._rise, self._card.used() - self._baseline)
