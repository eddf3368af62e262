"""Each way of installing esker, for real and outside the checkout, does the main job."""

import json
import os
import shutil
import subprocess
import sys

import pytest

from scripts.installer import ROOT, find_uv

pytestmark = pytest.mark.slow
MAIN_JOB = ["run", "-p", "What is the capital of France?"]


def run(*command, cwd, **variables):
    inherited = {k: v for k, v in os.environ.items() if k not in ("PYTHONPATH", "VIRTUAL_ENV")}
    result = subprocess.run(
        command, cwd=cwd, env=inherited | variables, capture_output=True, text=True, timeout=1500
    )
    assert result.returncode == 0, result.stderr[-4000:]
    return result.stdout


@pytest.fixture(scope="module")
def repository(tmp_path_factory):
    """The working tree as a commit, so that edits are tested before they are committed."""
    folder = tmp_path_factory.mktemp("repository")
    names = run("git", "ls-files", "-z", "-co", "--exclude-standard", cwd=ROOT).split("\0")
    for name in filter(lambda name: (ROOT / name).is_file(), names):
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(ROOT / name, folder / name, follow_symlinks=False)
    settings = ["-c", "user.name=test", "-c", "user.email=", "-c", "commit.gpgsign=false"]
    for command in ["init"], ["add", "."], [*settings, "commit", "-m", "Snapshot"]:
        run("git", *command, cwd=folder)
    return folder


@pytest.fixture
def home(granite):
    """The storage root in which the default model is already converted."""
    return str(next(folder for folder in granite.parents if folder.name == "models").parent)


def install(folder, *requirements):
    run(find_uv(), "venv", "--python", sys.executable, "env", cwd=folder)
    run(find_uv(), "pip", "install", "--python", "env", *requirements, cwd=folder)
    return folder / "env/bin/esker"


def backends(*esker, cwd):
    return {entry["backend"] for entry in json.loads(run(*esker, "devices", "--json", cwd=cwd))}


def test_wheels_built_from_the_sdists(repository, home, tmp_path):
    build = [find_uv(), "build", "--python", sys.executable, "--all-packages"]
    run(*build, "--out-dir", tmp_path / "dist", cwd=repository)
    esker = install(tmp_path, *(tmp_path / "dist").glob("*.whl"))
    assert "Paris" in run(esker, *MAIN_JOB, cwd=tmp_path, ESKER_HOME=home)
    assert backends(esker, cwd=tmp_path) >= {"cpu", "cuda", "hip", "opencl"}


def test_git_url(repository, home, tmp_path):
    esker = install(tmp_path, f"git+{repository.as_uri()}")
    assert "Paris" in run(esker, *MAIN_JOB, cwd=tmp_path, ESKER_HOME=home)


def test_start_in_a_fresh_clone(repository, home, tmp_path):
    run("git", "clone", repository, "fresh clone", cwd=tmp_path)
    clone = tmp_path / "fresh clone"
    assert "Paris" in run(clone / "start", *MAIN_JOB, cwd=tmp_path, ESKER_HOME=home)
    assert run("git", "status", "--porcelain", cwd=clone) == ""
