from types import SimpleNamespace

import pytest

from esker_sycl.discovery import Found, distinct


def found(driver, name="Arc", kind="card", **identity):
    return Found(SimpleNamespace(name=name), driver, kind, **identity)


@pytest.mark.parametrize(
    ("level_zero", "opencl"),
    [
        ({"pci_address": "0000:03:00.0", "uuid": "a"}, {"pci_address": "0000:03:00.0"}),
        ({"pci_address": "0000:03:00.0", "uuid": "a"}, {"uuid": "a"}),
        ({"pci_address": "0000:03:00.0"}, {}),
    ],
)
def test_a_card_under_two_drivers_is_listed_once_under_level_zero(level_zero, opencl):
    better = found("level_zero", **level_zero)
    assert distinct([found("opencl", **opencl), better]) == [better]


@pytest.mark.parametrize("field", ["pci_address", "uuid", None])
def test_two_cards_of_one_model_stay_two(field):
    listed = [
        found(driver, **{field: place} if field else {})
        for driver in ("opencl", "level_zero")
        for place in "ab"
    ]
    assert distinct(listed) == listed[2:]


def test_a_card_that_only_opencl_drives_stays():
    listed = [found("level_zero", uuid="a"), found("opencl", uuid="b")]
    assert distinct(listed) == listed


def test_cards_come_first_and_the_processor_last():
    listed = [
        found("opencl", "Core", "processor"),
        found("level_zero", "UHD", "integrated"),
        found("opencl", "Arc"),
    ]
    assert distinct(listed) == listed[::-1]
