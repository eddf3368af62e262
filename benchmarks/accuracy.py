"""KL divergence from transformers in float32, for llama.cpp and for esker on one GGUF file.

Arguments that are not listed here go to `esker score`.
"""

import argparse
import hashlib
import json
import sys
import tempfile
from contextlib import closing
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from .children import BenchmarkError, PeerProcess, esker_command, run
from .files import CACHE
from .workloads import GRANITE, REAL_TEXT

BOUND = 1.1


def log_softmax(logits: NDArray[Any]) -> NDArray[np.float64]:
    shifted: NDArray[np.float64] = logits.astype(np.float64) - logits.max()
    shifted -= np.log(np.exp(shifted).sum())
    return shifted


def mean_kl(reference: NDArray[Any], logits: NDArray[Any]) -> float:
    """In nats, over rows of [positions, vocabulary]."""
    if reference.shape != logits.shape:
        raise BenchmarkError(
            f"logits of shape {logits.shape} do not match the reference's {reference.shape}; "
            "name the file's own checkpoint with --checkpoint"
        )
    pairs = zip(map(log_softmax, reference), map(log_softmax, logits), strict=True)
    return float(np.mean([np.sum(np.exp(true) * (true - other)) for true, other in pairs]))


def reference_files(args: argparse.Namespace) -> tuple[Path, Path]:
    """The text's tokens and transformers' logits, computed once."""
    identity = f"{args.checkpoint}\n{args.count}\n".encode() + args.text.read_bytes()
    folder = args.cache / f"reference-{hashlib.sha256(identity).hexdigest()[:16]}"
    tokens, logits = folder / "text.tokens", folder / "logits.npy"
    if not tokens.exists():  # which is written last
        folder.mkdir(parents=True, exist_ok=True)
        script = [args.peer_python, "-m", "benchmarks.reference_logits"]
        run([*script, args.checkpoint, args.text, args.count, tokens, logits], args.deadline)
    return tokens, logits


def measure(args: argparse.Namespace, esker_options: list[str]) -> dict[str, dict[str, Any]]:
    tokens, reference_path = reference_files(args)
    reference = np.load(reference_path, mmap_mode="r")
    results = {}
    with (
        tempfile.TemporaryDirectory() as scratch,
        closing(PeerProcess(args.peer_python, args.deadline)) as peer,
    ):
        peer.ask("load", path=str(args.model), on_card=False, host_experts=False)
        for mode in args.modes:
            theirs, ours = Path(scratch, f"{mode}-peer.npy"), Path(scratch, f"{mode}-esker.npy")
            chunk = 1 if mode == "decode" else args.count
            peer.ask("score", tokens=str(tokens), logits=str(theirs), chunk=chunk, threads=2)
            peer_kl = mean_kl(reference, np.load(theirs))
            print(f"{mode:6}  llama.cpp {peer_kl:.5f}", flush=True)
            command = esker_command("score", args.model, "--tokens", tokens, "--logits", ours)
            command += ["--json", *(["--chunk", 1] if mode == "decode" else []), *esker_options]
            score = json.loads(run(command, args.deadline))
            esker_kl = mean_kl(reference, np.load(ours))
            ratio = esker_kl / peer_kl
            print(f"{mode:6}  esker     {esker_kl:.5f}  ratio {ratio:.3f}", flush=True)
            results[mode] = {
                "llama.cpp": peer_kl,
                "esker": esker_kl,
                "ratio": ratio,
                "score": score,
            }
    return results


def main() -> None:
    parser = argparse.ArgumentParser(
        prog="python -m benchmarks.accuracy", description=__doc__, allow_abbrev=False
    )
    add = parser.add_argument
    add("model", type=Path, help="a GGUF file; name it before any option for esker")
    add("--checkpoint", default=GRANITE, help="what the file was made from")
    add("--text", type=Path, default=REAL_TEXT)
    add("--count", type=int, default=1024, help="tokens of the text to use")
    add("--modes", nargs="+", choices=["prompt", "decode"], default=["prompt", "decode"])
    add("--peer-python", default=sys.executable, help="has llama-cpp-python and transformers")
    add("--cache", type=Path, default=CACHE, help="where the reference's logits are kept")
    add("--deadline", type=float, default=3600, metavar="SECONDS", help="for one run")
    add("--json", type=Path, metavar="FILE", help="also write the figures here")
    args, esker_options = parser.parse_known_args()
    for path in args.model, args.text:
        if not path.is_file():
            parser.error(f"there is no file {path}")
    if args.count < 2:
        parser.error("--count must be at least 2")
    results = measure(args, esker_options)
    if args.json:
        args.json.write_text(json.dumps(results, indent=1))
    if not all(result["ratio"] <= BOUND for result in results.values()):  # NaN fails too
        raise BenchmarkError(f"esker's divergence is over {BOUND} times llama.cpp's")


if __name__ == "__main__":
    try:
        main()
    except BenchmarkError as error:
        sys.exit(f"error: {error}")
