"""NVML's own Python binding, with a card's answers put in place of the driver's."""

import os
from types import SimpleNamespace

import pynvml
import pytest

from esker.device import DeviceStatus
from esker_cuda.management import MemoryMeter, card_status

WELL = {
    "UtilizationRates": SimpleNamespace(gpu=37),
    "MemoryInfo": SimpleNamespace(free=5),
    "CurrentClocksThrottleReasons": pynvml.nvmlClocksThrottleReasonSwPowerCap,
    "TotalEccErrors": 0,
    "RemappedRows": (1, 0, 0, 0),
    "CurrPcieLinkWidth": 16,
    "MaxPcieLinkWidth": 16,
}


@pytest.fixture
def status_with(monkeypatch):
    def answering(answer):
        def ask(*_):
            if answer is None:
                raise pynvml.NVMLError(pynvml.NVML_ERROR_NOT_SUPPORTED)
            return answer

        return ask

    def read(answers):
        for name, answer in (answers | {"HandleByPciBusId": "card"}).items():
            monkeypatch.setattr(pynvml, f"nvmlDeviceGet{name}", answering(answer))
        return card_status("0000:03:00.0")

    return read


def test_a_card_without_error_correction_is_well(status_with):
    plain = WELL | {"TotalEccErrors": None, "RemappedRows": None}
    assert status_with(WELL) == status_with(plain) == DeviceStatus(0.37, 5, ())


def test_a_card_that_says_nothing_is_not_called_healthy(status_with):
    assert status_with(dict.fromkeys(WELL)) == DeviceStatus()


@pytest.mark.parametrize(
    ("answers", "phrase"),
    [
        ({"CurrentClocksThrottleReasons": 0x20}, "too hot"),
        ({"CurrentClocksThrottleReasons": 0x48}, "too hot"),
        ({"CurrentClocksThrottleReasons": 0x88}, "power supply"),
        ({"TotalEccErrors": 3}, "3 uncorrected"),
        ({"RemappedRows": (0, 1, 1, 0)}, "Restart"),
        ({"RemappedRows": (0, 9, 0, 1)}, "could not replace"),
        ({"CurrPcieLinkWidth": 4}, "4 of its 16"),
    ],
)
def test_problems_are_named(status_with, answers, phrase):
    [problem] = status_with(WELL | answers).problems
    assert phrase in problem


def test_a_second_opening_counts_the_context_where_processes_are_hidden(monkeypatch):
    memory = SimpleNamespace(used=1000)
    monkeypatch.setattr("esker_cuda.management._contexts", {})
    monkeypatch.setattr(pynvml, "nvmlDeviceGetHandleByPciBusId", lambda _: "card")
    monkeypatch.setattr(pynvml, "nvmlDeviceGetMemoryInfo", lambda _: memory)
    monkeypatch.setattr(pynvml, "nvmlDeviceGetComputeRunningProcesses", lambda _: [])
    first = MemoryMeter("0000:03:00.0")
    memory.used += 500
    assert first.context_bytes() == 500
    memory.used += 7000  # another program's
    assert MemoryMeter("0000:03:00.0").context_bytes() == 500


@pytest.mark.parametrize(
    ("processes", "in_use", "context"),
    [(None, None, 512 << 20), ([SimpleNamespace(pid=os.getpid(), usedGpuMemory=700)], 700, 700)],
)
def test_a_card_whose_memory_is_hidden_still_opens(monkeypatch, processes, in_use, context):
    """As on a MIG slice, where only a privileged user may ask about the whole card."""

    def refuse(_):
        raise pynvml.NVMLError(pynvml.NVML_ERROR_NO_PERMISSION)

    monkeypatch.setattr("esker_cuda.management._contexts", {})
    monkeypatch.setattr(pynvml, "nvmlDeviceGetHandleByPciBusId", lambda _: "card")
    monkeypatch.setattr(pynvml, "nvmlDeviceGetMemoryInfo", refuse)
    monkeypatch.setattr(
        pynvml, "nvmlDeviceGetComputeRunningProcesses", lambda card: processes or refuse(card)
    )
    meter = MemoryMeter("0000:03:00.0")
    assert (meter.in_use(), meter.context_bytes()) == (in_use, context)
