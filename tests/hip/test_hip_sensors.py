"""amdgpu's files, as the kernel's documentation describes them."""

import pytest

from esker.device import DeviceStatus
from esker_hip import sensors

ADDRESS = "0000:03:00.0"
WELL = {
    "gpu_busy_percent": "37\n",
    "hwmon/hwmon4/temp1_input": "61000\n",
    "hwmon/hwmon4/temp1_crit": "100000\n",
    "hwmon/hwmon4/temp2_input": "70000\n",
    "hwmon/hwmon4/temp2_crit": "110000\n",
    "ras/umc_err_count": "ue: 0\nce: 4\n",
}


@pytest.fixture
def status_with(tmp_path, monkeypatch):
    monkeypatch.setattr(sensors, "PCI_DEVICES", tmp_path)

    def read(files):
        for name, text in files.items():
            (tmp_path / ADDRESS / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / ADDRESS / name).write_text(text)
        return sensors.card_status(ADDRESS, 5)

    return read


def test_a_card_that_is_well(status_with):
    assert status_with(WELL) == DeviceStatus(0.37, 5, ())


def test_a_card_that_says_nothing_is_not_called_healthy(status_with):
    assert status_with({}) == status_with({"gpu_busy_percent": "?"}) == DeviceStatus(None, 5, None)


def test_problems_are_named(status_with):
    ill = {"hwmon/hwmon4/temp2_input": "108000\n", "ras/gfx_err_count": "ue: 2\nce: 0\n"}
    heat, errors = status_with(WELL | ill).problems
    assert "108 °C" in heat and "2 uncorrected" in errors
