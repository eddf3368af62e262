"""Finds or makes the model files that workloads name."""

import sys
import tempfile
from pathlib import Path

from .children import ROOT, esker_command, run
from .workloads import ModelFile

CACHE = ROOT / ".cache" / "benchmarks"
MAKING_SECONDS = 3600


def token_stream(model: Path) -> Path:
    """Where synth.py puts a synthetic file's tokens."""
    return model.with_name(f"{model.name}.tokens")


def provide(file: ModelFile, folder: Path) -> Path:
    path = folder / file.name
    if path.exists():
        return path
    if not file.synth:
        return Path(run(esker_command("pull", file.source), MAKING_SECONDS).strip())
    print(f"writing {path}", flush=True)
    folder.mkdir(parents=True, exist_ok=True)
    here, (architecture, *options) = Path(__file__).parent, file.synth
    with tempfile.TemporaryDirectory(dir=folder) as scratch:  # never leave half a model
        partial = Path(scratch, file.name)
        synth = [sys.executable, here / "synth.py", here / "geometry.json"]
        run([*synth, architecture, partial, *options], MAKING_SECONDS)
        token_stream(partial).replace(token_stream(path))
        partial.replace(path)
    return path
