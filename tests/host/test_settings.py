import os

import pytest

from esker.api.devices import DeviceChoice, chosen_devices
from esker.host.settings import config_path, read_settings
from esker.host.sizes import format_size, parse_size
from tests.formats.samples import one_line_error

CONFIG = 'version = 1\nvram = "12GB"\nthreads = 3\nexpert-cache = "25%"\n[option]\nisa = "avx2"\n'


@pytest.fixture(autouse=True)
def _no_variables(monkeypatch):
    for name in [name for name in os.environ if name.startswith("ESKER_") and name != "ESKER_HOME"]:
        monkeypatch.delenv(name)


def test_python_may_give_any_file_as_a_path(tmp_path):
    path = tmp_path / "a,b.gguf"
    for vectors in (path, [path]):
        settings = read_settings(draft_model=path, mmproj=path, control_vector=vectors)
        assert (settings.draft_model, settings.mmproj) == (str(path), str(path))
        assert settings.control_vector == (str(path),)


def test_flags_beat_variables_which_beat_the_file(monkeypatch):
    config_path().write_text("context = 1\nchunk = 1\nthreads = 1\nreproducible = true")
    monkeypatch.setenv("ESKER_CONTEXT", "2")
    monkeypatch.setenv("ESKER_CHUNK", "2")
    monkeypatch.setenv("ESKER_THREADS", "")
    settings = read_settings(context=3, chunk=None, reproducible=False)
    assert (settings.context, settings.chunk, settings.threads) == (3, 2, 1)
    assert settings.reproducible is False


def test_backend_options_are_replaced_whole():
    config_path().write_text(CONFIG)
    assert read_settings(option={"a": "b"}).option == {"a": "b"}
    assert read_settings(option=["a=b=c"]).option == {"a": "b=c"}
    assert read_settings(option=[]).option == {}


def test_precedence_holds_between_a_device_and_its_parts(monkeypatch):
    def choice(**flags):
        return chosen_devices(read_settings(**flags))[0]

    monkeypatch.setenv("ESKER_DEVICE", "card:1=8 GiB")
    assert choice() == choice(backend="card") == DeviceChoice("card", 1, 8 << 30)
    assert choice(backend="cpu") == DeviceChoice("cpu")
    assert choice(vram="4GiB") == DeviceChoice("card", 1)
    monkeypatch.setenv("ESKER_BACKEND", "card")
    assert choice(device=["cpu:0"]) == DeviceChoice("cpu")
    monkeypatch.setenv("ESKER_VRAM", "1GiB")
    assert read_settings(device=["card:0=2GiB"]).vram is None
    with one_line_error("contradicts"):
        choice(backend="card", device=["cpu:0"])


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize("newline", ["\n", "\r\n", "\r"])
def test_the_file_reads_the_same_however_it_was_saved(encoding, newline):
    config_path().write_text(CONFIG.replace("GB", "gb"), encoding=encoding, newline=newline)
    settings = read_settings()
    assert (settings.vram, settings.threads, settings.expert_cache) == (12 * 10**9, 3, 0.25)
    assert settings.option == {"isa": "avx2"}


@pytest.mark.parametrize(
    ("text", "nbytes"),
    [
        ("12GB", 12 * 10**9),
        ("12gb", 12 * 10**9),
        (" 12 GiB ", 12 << 30),
        ("12g", 12 << 30),
        (".5MiB", 1 << 19),
        ("4.35GB", 4_350_000_000),
        ("8589934592", 8 << 30),
    ],
)
def test_sizes(text, nbytes):
    assert read_settings(vram=text).vram == read_settings(expert_cache=text).expert_cache == nbytes


@pytest.mark.parametrize("nbytes", [1, 1023, 1536, (2 << 20) - 1, (1 << 30) - 1, (12 << 30) - 1])
def test_a_printed_size_is_never_more_than_there_is(nbytes):
    assert nbytes / 2 < parse_size(format_size(nbytes)) <= nbytes


def test_a_share_is_a_float_and_a_size_an_integer():
    values = [read_settings(expert_cache=text).expert_cache for text in ("100%", "1B", "0%", "0")]
    assert repr(values) == "[1.0, 1, 0.0, 0]"


@pytest.mark.parametrize(
    ("name", "value", "phrase"),
    [
        ("vram", "12", "no unit"),
        ("vram", 12, "no unit"),
        ("vram", True, "no unit"),
        ("vram", "1,5GB", "not a size"),
        ("vram", "-1GB", "not a size"),
        ("ram", "0GB", "greater than 0"),
        ("expert_cache", "25", "25%"),
        ("expert_cache", "0.25", "25%"),
        ("expert_cache", 0.25, "25%"),
        ("expert_cache", "101%", "at most 100%"),
        ("expert_cache", -1, "greater than or equal to 0"),
        ("threads", 0, "greater than 0"),
        ("context", "8k", "integer"),
        *((name, True, "a number, not true") for name in ("context", "port", "idle_unload")),
        ("handoff", "bells", "'doorbells'"),
        ("option", ["isa"], "NAME=VALUE"),
        ("parallel", 33, "32"),
    ],
)
def test_a_bad_value_is_named(name, value, phrase):
    with one_line_error(f"The option {name} is wrong", phrase):
        read_settings(**{name: value})


def test_a_mistake_says_where_it_is(monkeypatch, tmp_path):
    path = str(config_path())
    for content, phrase in [
        (b"thread = 4", "Did you mean threads?"),
        (b'threads = "many"', "threads"),
        (b"vram = 12GB", "line 1"),
        (b"version = 2", "Update esker"),
        (b"# caf\xe9", "UTF-8"),
    ]:
        config_path().write_bytes(content)
        with one_line_error(path, phrase):
            read_settings()
    config_path().unlink()
    with one_line_error("'_env_file' is no option"):
        read_settings(_env_file="x")
    monkeypatch.setenv("ESKER_VRAM", "lots")
    with one_line_error("from ESKER_VRAM", "12GiB"):
        read_settings()
    for absent in (tmp_path / "absent.toml", tmp_path, "~no-such-user/config.toml"):
        monkeypatch.setenv("ESKER_CONFIG", str(absent))
        with one_line_error(str(absent), "ESKER_CONFIG"):
            read_settings()
