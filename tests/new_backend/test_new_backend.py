"""The packages that `esker new-backend` writes work as they stand."""

import subprocess
import sys
import zipfile
from pathlib import Path

import pytest

import esker as library
from esker_conformance.tiny import assert_agree, some_tokens
from tests.api.rig import model_file, save
from tests.cli.shell import esker
from tests.plugins import discovering
from tests.scripts.test_public_names import private_names

either_kind = pytest.mark.parametrize("flags", [(), ("--kit",)], ids=["plain", "kit"])


@pytest.fixture(autouse=True)
def _in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def written(name, flags):
    outcome = esker("new-backend", name, *flags)
    assert outcome.status == 0 and f"esker-{name}" in outcome.stdout
    return Path(f"esker-{name}").resolve()


def tool(folder, *words):
    done = subprocess.run(
        [sys.executable, "-m", *words], cwd=folder, capture_output=True, text=True, timeout=600
    )
    assert done.returncode == 0, done.stdout + done.stderr


def installed(name, flags):
    """From its wheel, so that a file which the wheel lacks is missed."""
    folder = written(name, flags)
    tool(folder, "hatchling", "build", "--target", "wheel")
    [wheel] = folder.glob("dist/*.whl")
    with zipfile.ZipFile(wheel) as archive:
        archive.extractall(site := Path("site").resolve())
    return discovering(site)


@either_kind
@pytest.mark.parametrize("name", ["x", "sixteenletters16"])
def test_it_passes_ruff_and_takes_only_public_names(flags, name):
    folder = written(name, flags)
    tool(folder, "ruff", "check")
    tool(folder, "ruff", "format", "--check")
    sources = [path.read_text() for path in folder.rglob("*.py")]
    assert len(sources) == 3
    assert [each for source in sources for each in private_names(source, f"esker_{name}")] == []


@pytest.mark.slow
@either_kind
def test_it_passes_mypy(flags):
    tool(written("typed", flags), "mypy", "--strict", "esker_typed")


@pytest.mark.parametrize("options", [{}, {"option": "others=cpu"}], ids=["references", "the CPU"])
def test_the_plain_one_serves_a_model(options):
    path, tokens = save(model_file(), Path("tiny.gguf")), some_tokens(0, 40)
    with library.load(path, backend="cpu", threads=1) as engine:
        expected = engine.logits(tokens)
    with installed("plain", ()), library.load(path, backend="plain", **options) as engine:
        assert_agree(engine.logits(tokens), expected)
        assert bool(engine._runtime.plan.stages[0].fallback) == bool(options)


def test_the_kit_one_builds_and_runs_a_kernel():
    with installed("quick", ("--kit",)):
        report = esker("conformance", "--backend", "quick", "--only", "test_route", "--json").report
    assert report["passed"] and not report["failed"] and not report["unsupported"]


@pytest.mark.slow
@either_kind
def test_it_passes_conformance(flags):
    """Threads that take turns on one core need many minutes for whole models."""
    skipped = "speed or large_buffers or any_op or test_model" if flags else "speed"
    with installed(name := f"whole{len(flags)}", flags):
        report = esker("conformance", "--backend", name, "--skip", skipped, "--json").report
    assert report["passed"] > 5 * report["unsupported"] and not report["failed"]


@pytest.mark.parametrize("name", ["", "My", "9a", "a-b", "a_b", "../up", "é", "a\n", "x" * 17])
def test_a_bad_name_is_refused(name):
    esker("new-backend", name).assert_refused("cannot name a backend")
    assert not list(Path().iterdir())


@pytest.mark.parametrize("name", ["auto", "cpu", "drafters", "ray", "simt"])
def test_a_taken_name_is_refused(name):
    esker("new-backend", name).assert_refused("is taken")


def test_an_existing_folder_is_left_alone():
    Path("esker-mine").mkdir()
    Path("esker-mine/README.md").write_text("mine")
    esker("new-backend", "mine").assert_refused("esker-mine exists already")
    assert [path.read_text() for path in Path("esker-mine").iterdir()] == ["mine"]
