"""A card's load and health. HIP has no calls for these, so they come from amdgpu's files."""

import re
from pathlib import Path

from esker.device import DeviceStatus

PCI_DEVICES = Path("/sys/bus/pci/devices")
_NEAR_CRITICAL = 5_000
"""Thousandths of a degree."""


def card_status(pci_address: str, free_memory: int) -> DeviceStatus:
    card = PCI_DEVICES / pci_address
    busy = _number(card / "gpu_busy_percent")
    checks = [check for check in (_heat(card), _uncorrected_errors(card)) if check is not None]
    problems = tuple(filter(None, checks)) if checks else None
    return DeviceStatus(None if busy is None else busy / 100, free_memory, problems)


def _heat(card: Path) -> str | None:
    """Empty if all is well, and None if there is no sensor."""
    readings = [
        (now, critical)
        for path in card.glob("hwmon/*/temp*_input")
        if (now := _number(path)) is not None
        and (critical := _number(path.with_name(path.name.replace("input", "crit"))))
    ]
    if hot := [now for now, critical in readings if now >= critical - _NEAR_CRITICAL]:
        return f"It is at {max(hot) // 1000} °C, where it slows down. Check its cooling."
    return "" if readings else None


def _uncorrected_errors(card: Path) -> str | None:
    counts = [_number(path, "ue: ") for path in card.glob("ras/*_err_count")]
    if errors := sum(filter(None, counts)):
        return f"It has had {errors} uncorrected errors, so results may be wrong. Have it checked."
    return "" if 0 in counts else None


def _number(path: Path, prefix: str = "") -> int | None:
    """Reading fails where a card lacks the sensor, or sleeps."""
    try:
        found = re.search(rf"^{prefix}(\d+)$", path.read_text(errors="replace"), re.MULTILINE)
    except OSError:
        return None
    return int(found[1]) if found else None
