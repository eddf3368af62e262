import logging
from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import psutil
import pytest

from esker.api.devices import describe_devices
from esker.device import API_VERSION, Backend, DeviceOptions
from esker.errors import DeviceError
from esker.formats import read_gguf
from esker.hooks import registry
from esker.host import storage_root
from esker.placement import plan
from esker_conformance.tiny import WIDTH, some_tokens
from esker_conformance.weights import random_weight
from tests.api.rig import GIB, card_backend, endless_file, open_engine, plugin, save
from tests.formats.samples import one_line_error

CACHED = {"backend": "card", "expert_cache": "30%"}


@pytest.fixture(autouse=True)
def _plenty_of_ram(monkeypatch):
    monkeypatch.setattr(plan, "available_memory", lambda: 16 * GIB)
    registry._warn_once.cache_clear()


def answer(**options):
    with open_engine(**options) as engine:
        return engine.complete(some_tokens(1, 70), max_tokens=12, seed=1)


def warnings(caplog):
    return [record.getMessage() for record in caplog.records if record.levelno >= logging.WARNING]


def test_a_card_with_a_cache_answers_as_the_cpu_does(caplog):
    with card_backend():
        reply = answer(**CACHED)
    assert reply.tokens == answer().tokens
    assert reply.experts.hit and reply.experts.copied
    assert len(list((storage_root() / "profiles").iterdir())) == 1
    assert warnings(caplog) == []


@pytest.mark.parametrize("limit", [700_000, 1_100_000, 1_250_000])
def test_a_driver_that_refuses_to_pin_more_runs_and_says_why(caplog, limit):
    """The experts take 1,191,936 bytes, and the mailbox must find room too."""
    with card_backend(pin_limit=limit) as opened:
        assert answer(**CACHED).tokens == answer().tokens
        caplog.clear()
        with open_engine(**CACHED):
            assert limit - 40_000 < opened.card.pinned <= limit
    [warning] = warnings(caplog)
    assert "The driver pinned only" in warning


def test_too_little_ram_to_pin_runs_and_says_why(caplog):
    with card_backend():
        assert answer(**CACHED, ram="200KiB").tokens == answer().tokens
    [warning] = warnings(caplog)
    assert "RAM has room for only 200KiB" in warning


def test_an_unwritable_home_costs_only_what_would_be_kept(caplog, monkeypatch, tmp_path):
    (tmp_path / "file").touch()
    monkeypatch.setenv("ESKER_HOME", str(tmp_path / "file" / "home"))
    with card_backend() as opened:
        assert answer(**CACHED).tokens == answer().tokens
    assert opened.card.allocated == 0
    assert warnings(caplog) and all("ESKER_HOME" in line for line in warnings(caplog))


def test_a_budget_may_come_with_the_device():
    with card_backend() as opened:
        with open_engine(backend="auto", device="card:0=5MiB"):
            assert 4 << 20 < opened.card.allocated <= 5 << 20
        with one_line_error("1MiB on card:0 is too little"):
            open_engine(backend="auto", device="card=1MiB")
        with one_line_error("1MiB on card:0 is too little"):
            open_engine(backend="auto", device="card=5MiB", vram="1MiB")
        assert opened.card.allocated == opened.card.pinned == 0


def mapped_bytes(path):
    return sum(each.rss for each in psutil.Process().memory_maps() if each.path == str(path))


@pytest.mark.parametrize("options", [{}, {"expert_cache": "30%"}], ids=["resident", "cached"])
def test_what_a_card_has_does_not_stay_in_our_ram(tmp_path, options):
    big = random_weight(np.random.default_rng(0), "F32", 40_000, WIDTH)
    tables = {name: replace(big, name=name) for name in ("token_embd.weight", "output.weight")}
    path = save(endless_file(weights=tables), tmp_path / "model.gguf").resolve()
    with card_backend(maps_pinned=True), open_engine(read_gguf(path), backend="card", **options):
        on_card = mapped_bytes(path)
    with open_engine(read_gguf(path)) as engine:
        engine.logits([1])
        assert on_card < big.nbytes / 8 < big.nbytes <= mapped_bytes(path)


def raising(error):
    def fail(*_):
        raise error

    return fail


@pytest.mark.parametrize(
    ("backend", "reason"),
    [
        (Backend("odd", API_VERSION, raising(OSError("no libodd")), None, 99), "no libodd"),
        (Backend("odd", API_VERSION, lambda: 1, raising(KeyError("oops")), 99), "oops"),
        (Backend("odd", API_VERSION, lambda: 1, raising(DeviceError("Busy.")), 99), "Busy"),
        (Backend("odd", API_VERSION, lambda: 0, None, 99), "finds no device"),
        (Backend("odd", API_VERSION + 1, None, None, 99), "Update"),
    ],
)
def test_a_broken_backend_harms_nothing_else(backend, reason, caplog, monkeypatch):
    only = {"odd": backend, "cpu": registry.backends()["cpu"]}
    monkeypatch.setattr("esker.api.devices.backends", lambda: only)
    with plugin(esker_backends=lambda: [backend]):
        with open_engine(backend="auto") as engine:
            assert engine.backend == "cpu"
        assert reason in warnings(caplog)[0]
        with one_line_error(reason):
            open_engine(backend="odd")
        odd, cpu = describe_devices(DeviceOptions(1))
    assert (odd["available"], cpu["available"]) == (False, True)
    assert reason in odd["reason"]


@pytest.mark.parametrize("hook", ["esker_backends", "esker_architectures", "esker_cache_policies"])
def test_a_broken_hook_harms_nothing_else(hook, caplog):
    for broken in (lambda: 1 / 0, lambda: 5, lambda: ["no entry"]):
        caplog.clear()
        with plugin(**{hook: broken}):
            assert registry.find_cache_policy("frequency")
            assert len(answer().tokens) == len(answer().tokens) == 12
        [warning] = warnings(caplog)
        assert "The plugin stranger is broken" in warning


def test_a_plugin_cannot_silently_take_a_name(caplog):
    with plugin(esker_backends=lambda: [Backend("cpu", API_VERSION, None, None)]):
        assert len(answer().tokens) == 12
    assert "a second 'cpu'" in warnings(caplog)[0]


@pytest.mark.parametrize("error", [ImportError("gone"), SystemExit("gone")])
def test_a_plugin_that_does_not_import_harms_nothing_else(error, caplog, monkeypatch):
    entries = [SimpleNamespace(name="bad", load=raising(error))]
    entries += registry.entry_points(group="esker")
    monkeypatch.setattr(registry, "entry_points", lambda group: entries)
    assert registry.manager.__wrapped__().has_plugin("cpu")
    [warning] = warnings(caplog)
    assert "The plugin bad did not load" in warning and "gone" in warning
