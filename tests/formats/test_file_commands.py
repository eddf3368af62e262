import json

import numpy as np
import pytest
import typer
from typer.testing import CliRunner

from esker import hooks
from esker.cli import files
from esker.formats import write_gguf
from esker.tensor import BlockType, Weight
from tests.formats.samples import IMPORTERS, one_line_error, qwen_tensors, save_checkpoint


@pytest.fixture
def esker(tmp_path, monkeypatch):
    monkeypatch.setenv("ESKER_HOME", str(tmp_path / "home"))
    monkeypatch.setattr(hooks, "checkpoint_importers", lambda: IMPORTERS)
    app = typer.Typer()
    for command in (files.pull, files.convert, files.inspect):
        app.command()(command)
    return lambda *words: CliRunner().invoke(app, list(map(str, words)), catch_exceptions=False)


def test_convert_then_inspect(esker, tmp_path):
    out = tmp_path / "out.gguf"
    result = esker("convert", save_checkpoint(tmp_path / "tiny"), out, "--quant", "f16", "--json")
    assert json.loads(result.stdout) == {"path": str(out), "bytes": out.stat().st_size}
    assert "Converting to F16" in result.stderr
    summary = json.loads(esker("inspect", out, "--json").stdout)
    assert summary["architecture"] == "qwen3moe"
    assert summary["parameters"] == sum(tensor.size for tensor in qwen_tensors().values())
    assert set(summary["types"]) == {"F16", "F32"}


def test_convert_replaces_a_file_only_when_forced(esker, tmp_path):
    folder, out = save_checkpoint(tmp_path / "tiny"), tmp_path / "out.gguf"
    out.write_bytes(b"precious")
    with one_line_error("--force"):
        esker("convert", folder, out)
    assert out.read_bytes() == b"precious"
    esker("convert", folder, out, "--force", "--quant", "F32")
    assert out.read_bytes().startswith(b"GGUF")


def test_pull_prints_only_the_path_and_is_quiet_the_second_time(esker, tmp_path):
    name = f"{save_checkpoint(tmp_path / 'tiny')}:F32"
    first, second = esker("pull", name), esker("pull", name)
    [path] = (tmp_path / "home").rglob("*.gguf")
    assert (first.stdout, second.stdout, second.stderr) == (f"{path}\n", f"{path}\n", "")


def test_inspect_shows_a_strange_file_as_plain_text(esker, tmp_path):
    weight = Weight("w\x1b[2J", BlockType("TQ2_0", 35, 256, 66), (256,), np.zeros(66, np.uint8))
    metadata = {"general.architecture": "[red]x[/]\x1b]0;\x07", "key\n\x9b": np.float32("nan")}
    write_gguf(tmp_path / "odd.gguf", metadata, [weight])
    text = esker("inspect", tmp_path / "odd.gguf", "--tensors").stdout
    assert all(line.isprintable() for line in text.split("\n"))
    for shown in (r"[red]x[/]\x1b]0;\x07", r"w\x1b[2J", "cannot compute"):
        assert shown in text
    as_json = esker("inspect", tmp_path / "odd.gguf", "--json").stdout
    assert json.loads(as_json, parse_constant=pytest.fail)["metadata"]["key\n\x9b"] == "nan"
