"""Shows that llama.cpp gives transformers' logits for what `esker convert` writes.

python -m tests.models.check_in_llama_cpp --torch-python PYTHON --peer-python PYTHON
"""

import argparse
import sys
import tempfile
from contextlib import closing
from pathlib import Path

import numpy as np

from benchmarks.children import PeerProcess, esker_command, run
from tests.models import variants
from tests.models.tiny_checkpoints import BOUND, recorded_tokens, squared_errors, write_checkpoint

SECONDS = 600


def converted(folder):
    path = folder.with_suffix(".gguf")
    run(esker_command("convert", folder, path, "--quant", "F32"), SECONDS)
    return path


def files_of(folder):
    """Each file, and whether it should give the right logits."""
    files = {converted(checkpoint): True for checkpoint in sorted(folder.iterdir())}
    if faults := variants.FAULTS.get(folder.name):
        # transformers does not save the draft layer.
        (folder / "with_draft_layer").mkdir()
        write_checkpoint(folder.name, folder / "with_draft_layer")
        files[converted(folder / "with_draft_layer")] = True
        files[variants.rewritten(folder / "text.gguf", variants.fused)] = True
        files |= {variants.rewritten(folder / "text.gguf", fault): False for fault in faults}
    return files


def peer_logits(python, path, tokens):
    tokens.tofile(ids := path.with_suffix(".tokens"))
    logits = path.with_suffix(".npy")
    with closing(PeerProcess(python, SECONDS)) as peer:
        peer.ask("load", path=str(path), on_card=False, host_experts=False)
        peer.ask("score", tokens=str(ids), logits=str(logits), chunk=len(tokens), threads=1)
    return np.load(logits)


def check(folder, python):
    passed = True
    for path, sound in files_of(folder).items():
        saved = folder / (path.stem if path.stem == "multimodal" else "text") / "logits.npy"
        logits = peer_logits(python, path, recorded_tokens(folder.name))
        worst = squared_errors(logits, np.load(saved)).max()
        right = worst < BOUND if sound else worst > BOUND
        print(
            f"{folder.name:14} {path.stem:30} {worst:.1e}  {'' if right else 'WRONG'}", flush=True
        )
        passed &= right
    return passed


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--torch-python", required=True, help="one that has transformers")
    parser.add_argument("--peer-python", required=True, help="one that has llama-cpp-python")
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as root:
        run([args.torch_python, "-m", "tests.models.save_checkpoints", root], SECONDS)
        print(f"The worst position's error. Only files `without` something may exceed {BOUND}.")
        results = [check(folder, args.peer_python) for folder in sorted(Path(root).iterdir())]
    sys.exit(not all(results))


if __name__ == "__main__":
    main()
