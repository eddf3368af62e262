import logging
import textwrap

import pytest

from esker.api import devices
from esker.api.devices import describe_devices, ranked_cards
from esker.device import API_VERSION, Backend, DeviceOptions, DeviceStatus
from esker.errors import DeviceError
from esker.hooks import registry, survey
from tests.api.rig import GIB, MIB, Card, plugin, start
from tests.cli.shell import esker
from tests.formats.samples import one_line_error
from tests.plugins import installed


def backend(name, priority, *cards):
    """Each card is what its DeviceInfo says, with the methods that it replaces."""

    def open_card(index, options):
        methods = {key: value for key, value in cards[index].items() if callable(value)}
        info = {key: value for key, value in cards[index].items() if key not in methods}
        card = Card(backend=name, index=index, **info)
        vars(card).update(methods)
        return card

    return Backend(name, API_VERSION, lambda: len(cards), open_card, priority)


@pytest.fixture
def offer(monkeypatch):
    offered = []
    monkeypatch.setattr(devices, "backends", lambda: {each.name: each for each in offered})
    with plugin(esker_backends=lambda: offered):
        yield offered.extend


def order():
    return [choice.label for card in ranked_cards(DeviceOptions(1)) for choice in card]


def chosen(**options):
    runtime = start(backend="auto", **options)
    runtime.close()
    return runtime.plan.devices


def fail(*_):
    raise DeviceError("It fell off the bus.")


def test_cards_come_by_kind_then_memory_then_driver(offer):
    shared = {"identity": "0000:0A:00.0", "free_memory": 8 * GIB}
    offer(
        [
            backend("open", 1, {"kind": "processor"}, shared | {"identity": "0000:0a:00.0"}),
            backend("own", 9, {"free_memory": 2 * GIB}, shared),
            backend("other", 5, {"kind": "integrated", "free_memory": 64 * GIB}, {}),
            backend("never", -1, {"free_memory": 80 * GIB}),
        ]
    )
    assert order() == ["own:1", "open:1", "own:0", "other:1", "other:0"]


def test_a_processor_is_left_to_the_cpu_backend_quietly(offer, caplog):
    offer([backend("open", 9, {"kind": "processor"})])
    assert chosen() == "cpu:0"
    assert not caplog.records


@pytest.mark.parametrize(
    ("flaw", "reason"),
    [
        ({"supports": lambda op: False}, "none of this model's"),
        ({"compile": fail}, "fell off the bus"),
        ({"overhead": 9 * GIB}, "too little"),
    ],
)
def test_auto_goes_on_to_a_device_that_works_and_says_which(offer, caplog, flaw, reason):
    offer([backend("own", 9, {"free_memory": 9 * GIB} | flaw, {"name": "Spare"})])
    with caplog.at_level(logging.WARNING):
        assert chosen() == "own:1"
    refusal, choice = caplog.messages
    assert refusal.startswith("Not using own:0") and reason in refusal
    assert choice == "Using own:1 (Spare)."


@pytest.mark.parametrize("option", ["cpu.isa=baseline", "own.lanes=32"])
def test_an_option_that_names_its_backend_costs_auto_no_card(offer, option):
    def open_card(index, options):
        if options.settings.keys() - {"lanes"}:
            raise DeviceError("It has no such setting.")
        return Card(backend="own", index=index)

    offer([Backend("own", API_VERSION, lambda: 1, open_card, 9)])
    assert chosen(option=[option]) == "own:0"


def test_auto_does_not_hide_a_budget_that_is_too_small(offer):
    offer([backend("own", 9, {})])
    with one_line_error("Raise --vram"):
        chosen(vram="1MiB")


def test_devices_shows_a_card_once_with_its_status(offer):
    status = DeviceStatus(0.25, 300 * MIB, ("It is too hot. Clean its fans.",))
    card = {"identity": "0000:01:00.0", "name": "Big", "driver": "v1"}
    offer(
        [
            backend("open", 1, card),
            backend("own", 9, card | {"status": lambda: status}),
            backend("odd", 2, {"status": fail, "name": "Mute", "driver": "v2"}),
        ]
    )
    assert esker("devices").stdout.splitlines() == [
        "open:0    the same device as own:0",
        "own:0     Big, 300MiB free, 25% busy (v1)",
        "          It is too hot. Clean its fans.",
        "odd:0     Mute, 1.00GiB free (v2)",
        "          Its status is unknown (DeviceError('It fell off the bus.')). Check the driver.",
    ]
    report = esker("devices", "--json").report
    assert [entry.get("free_memory") for entry in report] == [None, 300 * MIB, GIB]


FRAIL = """
    import ctypes, time
    from dataclasses import replace
    from esker.device import API_VERSION, Backend, ReferenceDevice
    from esker.hooks import hookimpl

    def open_device(index, options):
        print("drivers print what they like")
        if index == 0:
            {fault}
        device = ReferenceDevice()
        device.info = replace(device.info, backend="frail", index=index)
        return device

    @hookimpl
    def esker_backends():
        return [Backend("frail", API_VERSION, lambda: 2, open_device, 9)]
"""


@pytest.mark.parametrize(
    ("fault", "reason"),
    [
        ("ctypes.string_at(0)", "crashed, with status -11"),
        pytest.param("time.sleep(600)", "did not answer in 15 s", marks=pytest.mark.slow),
    ],
)
def test_a_driver_that_crashes_or_hangs_harms_nothing_else(tmp_path, monkeypatch, fault, reason):
    (tmp_path / "frail.py").write_text(textwrap.dedent(FRAIL).format(fault=fault))
    monkeypatch.setattr(devices, "backends", lambda: {"frail": registry.find_backend("frail")})
    monkeypatch.setattr(survey, "DEADLINE", 15.0 if "sleep" in fault else 60.0)
    with installed(tmp_path, "frail"):
        broken, working = describe_devices(DeviceOptions(1))
    assert (broken["device"], broken["available"]) == ("frail:0", False)
    assert reason in broken["reason"]
    assert (working["device"], working["available"]) == ("frail:1", True)
