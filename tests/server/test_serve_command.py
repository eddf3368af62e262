import os
import socket
import subprocess
import sys
import tomllib

import pytest

from esker.host.settings import read_settings
from tests.cli.shell import esker
from tests.server.asking import KEY
from tests.server.served_models import tiny_model

MANY_FLAGS = """
    --device cpu:0=2GiB --option isa=avx2 --vram 1500MB --ram 1234567 --expert-cache 33.3% --yarn 4
    --park-ram 0 --park-disk 1.5GiB --parallel 3 --port 9 --host 0.0.0.0 --reproducible --kv q8
    --allow-host a.example --allow-host b.example --allow-origin HTTP://Localhost:3000/ --queue 5
    --stall-timeout 2.5 --trace ~/é"x.json --on-cpu Attention --no-first-use-check
"""


def printed(*flags):
    outcome = esker("serve", "--print-config", *flags)
    assert outcome.status == 0, outcome.stderr
    return outcome.stdout


@pytest.fixture
def config(tmp_path, monkeypatch):
    monkeypatch.setenv("ESKER_CONFIG", str(tmp_path / "config.toml"))
    (tmp_path / "config.toml").touch()
    return tmp_path / "config.toml"


@pytest.mark.parametrize("flags", ["", MANY_FLAGS, "--expert-cache 0", "--expert-cache 1KiB"])
def test_the_printed_config_loads_back(config, flags):
    config.write_text(text := printed(*flags.split()), encoding="utf-8")
    assert printed() == text


def test_printed_amounts_keep_their_values(config):
    config.write_text(printed(*MANY_FLAGS.split()), encoding="utf-8")
    settings = read_settings()
    assert (settings.vram, settings.ram, settings.expert_cache) == (
        1500 * 10**6,
        1234567,
        33.3 / 100,
    )
    assert (settings.park_ram, settings.park_disk) == (0, 3 << 29)
    assert (settings.option, settings.allow_origin) == ({"isa": "avx2"}, ["http://localhost:3000"])


def test_flags_beat_variables_which_beat_the_file(config, monkeypatch):
    config.write_text('port = 1\nqueue = 1\nstall-timeout = 1\nallow_host = ["a"]')
    monkeypatch.setenv("ESKER_PORT", "2")
    monkeypatch.setenv("ESKER_QUEUE", "2")
    found = tomllib.loads(printed("--port", 3))
    names = ("port", "queue", "stall_timeout", "allow_host", "host")
    assert [found[name] for name in names] == [3, 2, 1, ["a"], "127.0.0.1"]


def test_the_key_is_never_printed(config):
    assert "api_key is set" in (text := printed("--api-key", KEY)) and KEY not in text
    for line in (f'api_key = "{KEY} "', f"api_key = {KEY}", f'api_key = ["{KEY}"]'):
        config.write_text(line)
        refused = esker("serve", "--print-config")
        assert refused.status and KEY not in refused.stdout + refused.stderr


@pytest.mark.parametrize("host", ["0.0.0.0", "::", "192.0.2.1", "0"])
def test_an_address_beyond_loopback_needs_a_key(host, monkeypatch):
    monkeypatch.setenv("ESKER_API_KEY", "")
    esker("serve", "absent.gguf", "--host", host).assert_refused("needs a key", "--api-key")


@pytest.mark.parametrize(
    ("flag", "value"),
    [
        ("--api-key", ""),
        ("--api-key", " "),
        ("--port", 65536),
        ("--queue", 0),
        ("--allow-origin", "*"),
        ("--allow-origin", "http://a.example/path"),
        ("--allow-host", "a.example:80"),
    ],
)
def test_a_mistaken_option_is_named(flag, value):
    refused = esker("serve", "absent.gguf", flag, value)
    assert refused.status and flag[2:].replace("-", "_") in refused.stderr


def test_a_port_in_use_is_found_before_the_model():
    with socket.create_server(("127.0.0.1", 0)) as other:
        port = other.getsockname()[1]
        esker("serve", "absent.gguf", "--port", port).assert_refused(f"Port {port}", "in use")


def test_help_imports_nothing_heavy():
    heavy = "{'fastapi', 'uvicorn', 'pydantic', 'numpy'} & sys.modules.keys()"
    code = f"import sys, esker.cli; print({heavy})"
    assert subprocess.check_output([sys.executable, "-c", code], timeout=60).strip() == b"set()"


def test_a_model_that_cannot_load_ends_the_server_with_one_line(tmp_path):
    (tmp_path / "psutil.py").write_text("raise SystemExit('imported from the working folder')")
    flags = ["--backend", "cpu", "--port", "0", "--ram", "1MiB", "--context", "200000"]
    command = [
        sys.executable,
        "-P",
        "-m",
        "esker",
        "serve",
        os.fspath(tiny_model(tmp_path)),
        *flags,
    ]
    ended = subprocess.run(command, capture_output=True, text=True, timeout=120, cwd=tmp_path)
    [line] = ended.stderr.splitlines()
    assert ended.returncode == 1 and "--context" in line
