"""A copy of ./start and its scripts, with a uv that only records what it was asked for."""

import os
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

from scripts.installer import ROOT, UV_SERIES

ICPX = "backends/sycl/esker_sycl/icpx.py"
FAKE_UV = """\
import os, signal, sys, time
from pathlib import Path

if sys.argv[1] == "pip":
    with open("installs.log", "a") as log:
        print("+", sys.argv[-1], file=log)
    sys.exit(os.environ.get("UV_REFUSES", "nothing") in sys.argv[-1])
if sys.argv[1] == "run":
    with open("installs.log", "a") as log:
        print("fetch", sys.argv[-2], file=log)
    compiler = Path(sys.argv[-1], "prefix/bin/icpx")
    compiler.parent.mkdir(parents=True)
    compiler.write_text("#!/bin/sh\\necho Compiler " + sys.argv[-2].partition("=")[2])
    compiler.chmod(0o755)
    sys.exit(os.environ.get("UV_REFUSES") == "compiler")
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
        self._isolate(folder)
        uv = shlex.join([sys.executable, "-c", FAKE_UV])
        write_program(self.root / f".cache/uv-{UV_SERIES}", f'#!/bin/sh\nexec {uv} "$@"')
        write_program(self.programs / "c++", "")
        self.plug_in(None)

    def _isolate(self, folder):
        """The copies look for Intel's cards and compiler in the test's folder alone."""
        self.render_nodes = folder / "drm"
        for name, place in ("scripts/backends.py", "/sys/class/drm"), (ICPX, "/opt/intel"):
            text = (ROOT / name).read_text()
            assert place in text
            write_program(self.root / name, text.replace(place, str(folder / Path(place).name)))

    def plug_in_gpu(self, address, vendor="0x8086"):
        write_program(self.render_nodes / address / "vendor", f"{vendor}\n")
        node = self.render_nodes / f"renderD{address}"
        node.mkdir()
        (node / "device").symlink_to(self.render_nodes / address)

    def answer(self, reply, *arguments):
        """Starts in a terminal, with the reply typed ahead. Gives the exit status."""
        keyboard, terminal = os.openpty()
        try:
            os.write(keyboard, reply.encode())
            result = subprocess.run(
                [sys.executable, self.root / "start", *arguments],
                env={"PATH": str(self.programs)},
                stdin=terminal,
                stdout=subprocess.DEVNULL,
                stderr=terminal,
                timeout=60,
            )
            self.errors = os.read(keyboard, 1 << 16).decode()
        finally:
            os.close(keyboard)
            os.close(terminal)
        return result.returncode

    def plug_in(self, card):
        answer = card or "No devices were found"
        write_program(self.programs / "nvidia-smi", f"#!/bin/sh\necho '{answer}'\n")

    def spawn(self, *arguments, **variables):
        return subprocess.Popen(
            [sys.executable, self.root / "start", *arguments],
            cwd=self.programs,
            env={"PATH": str(self.programs), **variables},
            stdin=subprocess.DEVNULL,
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
        log = self.root / "installs.log"
        return log.read_text().splitlines() if log.exists() else []
