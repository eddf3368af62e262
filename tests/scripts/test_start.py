"""./start in a copy of the scripts, with a uv that only records what it was asked for."""

import os
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from scripts.installer import ROOT, UV_SERIES

FAKE_UV = """\
import os, signal, sys, time
from pathlib import Path

groups = [word.removeprefix("--group=") for word in sys.argv if word.startswith("--group=")]
with open("installs.log", "a") as log:
    print(*sorted(set(groups) - {"build"}), file=log)
print("chatter")
time.sleep(float(os.environ.get("UV_SECONDS", 0)))
if os.environ.get("UV_REFUSES") in groups:
    sys.exit(1)
programs = Path(os.environ["UV_PROJECT_ENVIRONMENT"], "bin")
programs.mkdir(parents=True, exist_ok=True)
(programs / "python").touch()
if "UV_DIES" in os.environ:
    (programs / "half-written").touch()
    os.kill(os.getpid(), signal.SIGKILL)
(programs / "esker").write_text('#!/bin/sh\\npwd -P; for word; do echo "$word"; done')
(programs / "esker").chmod(0o755)
"""


def write_program(path, text):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text)
    path.chmod(0o755)


class Checkout:
    def __init__(self, folder):
        self.root, self.programs = folder / "my checkout", folder / "bin"
        shutil.copytree(ROOT / "scripts", self.root / "scripts")
        for name in "start", "pyproject.toml":
            shutil.copy(ROOT / name, self.root)
        uv = shlex.join([sys.executable, "-c", FAKE_UV])
        write_program(self.root / f".cache/uv-{UV_SERIES}", f'#!/bin/sh\nexec {uv} "$@"')
        write_program(self.programs / "c++", "")
        self.plug_in(None)

    def plug_in(self, card):
        answer = card or "No devices were found"
        write_program(self.programs / "nvidia-smi", f"#!/bin/sh\necho '{answer}'\n")

    def spawn(self, *arguments, **variables):
        return subprocess.Popen(
            [sys.executable, self.root / "start", *arguments],
            cwd=self.programs,
            env={"PATH": str(self.programs), **variables},
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            text=True,
        )

    def start(self, *arguments, status=0, **variables):
        process = self.spawn(*arguments, **variables)
        self.output, self.errors = process.communicate(timeout=60)
        assert process.returncode == status, self.errors

    @property
    def installs(self):
        return (self.root / "installs.log").read_text().splitlines()


@pytest.fixture
def checkout(tmp_path):
    return Checkout(tmp_path)


def test_esker_gets_the_arguments_the_folder_and_standard_output(checkout):
    checkout.start("run", "-p", "two words; $HOME")
    assert checkout.output.splitlines() == [str(checkout.programs), "run", "-p", "two words; $HOME"]
    assert "chatter" in checkout.errors


def test_a_second_start_runs_no_other_program(checkout):
    write_program(checkout.programs / "nvidia-smi", "#!/bin/sh\necho >>asked; echo 8.6, 580.1\n")
    checkout.start("run")
    checkout.start("run")
    assert (checkout.installs, checkout.errors) == (["cuda13"], "")
    assert (checkout.programs / "asked").read_text() == "\n"


@pytest.mark.parametrize(
    ("path", "installs"),
    [
        ("backends/cpu/csrc/deep/kernel.h", 3),
        ("core/native/dispatcher.cpp", 3),
        ("plugins/opencl/pyproject.toml", 3),
        ("core/esker/errors.py", 1),
    ],
)
def test_adding_or_editing_a_source_reinstalls_unless_it_is_python(checkout, path, installs):
    checkout.start()
    for text in "new", "edited":
        write_program(checkout.root / path, text)
        checkout.start()
    assert len(checkout.installs) == installs


def test_an_older_card_replaces_the_newer_cuda(checkout):
    checkout.plug_in("8.6, 580.1")
    checkout.start()
    checkout.plug_in("8.6, 580.1\n6.1, 580.1")
    checkout.start()
    assert checkout.installs == ["cuda13", "cuda12"]


def test_backends_are_added_when_first_wanted_and_then_kept(checkout):
    checkout.plug_in("8.6, 580.1")
    for backend in "cpu", "opencl", "auto", "cpu", "opencl", "cuda":
        checkout.start("--backend", backend, OCL_ICD_VENDORS="/drivers")
    assert checkout.installs == ["", "opencl", "cuda13 opencl"]


def test_a_found_card_that_fails_to_install_leaves_the_cpu(checkout):
    checkout.plug_in("8.6, 580.1")
    for _ in range(2):
        checkout.start(UV_REFUSES="cuda13")
        assert "going on without cuda" in checkout.errors
    assert checkout.installs == ["cuda13", ""]
    checkout.start("--backend", "cuda", UV_REFUSES="cuda13", status=1)
    checkout.start("--backend", "cuda")
    checkout.start()
    assert checkout.errors == ""


def test_two_starts_at_once_install_once(checkout):
    processes = [checkout.spawn(UV_SECONDS="1") for _ in range(2)]
    for process in processes:
        _, errors = process.communicate(timeout=60)
        assert process.returncode == 0, errors
    assert len(checkout.installs) == 1


def test_an_interrupted_install_starts_afresh(checkout):
    checkout.start(UV_DIES="1", status=1)
    assert list(checkout.root.rglob("half-written"))
    checkout.start()
    assert not list(checkout.root.rglob("half-written"))


def test_a_moved_checkout_installs_again(checkout):
    checkout.start()
    checkout.root = checkout.root.rename(checkout.root.with_name("elsewhere"))
    checkout.start()
    assert len(checkout.installs) == 2


def test_a_missing_compiler_gets_one_line(checkout):
    (checkout.programs / "c++").unlink()
    checkout.start(status=1)
    assert "apt install g++" in checkout.errors.splitlines()[-1]
    assert "Traceback" not in checkout.errors


def test_an_old_python_is_told_so(monkeypatch, capsys):
    import scripts

    monkeypatch.setattr(sys, "version_info", (3, 10, 13))
    with pytest.raises(SystemExit):
        scripts.run("start", [])
    assert "Python 3.11 or newer" in capsys.readouterr().err


def test_a_python_without_pip_fetches_one_or_names_the_remedy(tmp_path, monkeypatch):
    from scripts import SetupError, installer

    zipapp = tmp_path / "published.pyz"
    monkeypatch.setattr(installer, "find_spec", lambda name: None)
    monkeypatch.setattr(installer, "PIP_ZIPAPP", zipapp.as_uri())
    with pytest.raises(SetupError, match="python3-venv"):
        installer.find_pip(tmp_path)
    zipapp.write_bytes(os.urandom(16))
    assert Path(installer.find_pip(tmp_path)[1]).read_bytes() == zipapp.read_bytes()
