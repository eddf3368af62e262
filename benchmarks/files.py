"""Finds or makes the model files that workloads name."""

import sys
from pathlib import Path

from .children import ROOT, esker_command, run
from .synth import token_file
from .workloads import ModelFile

CACHE = ROOT / ".cache" / "benchmarks"
MAKING_SECONDS = 3600


def provide(file: ModelFile, folder: Path) -> Path:
    path = folder / file.name
    if not file.synth:
        pull = esker_command("pull", file.source)
        return path if path.exists() else Path(run(pull, MAKING_SECONDS).strip())
    if not (path.exists() and token_file(path).exists()):
        build, *options = file.synth
        run([sys.executable, "-m", "benchmarks.synth", build, path, *options], MAKING_SECONDS)
    return path
