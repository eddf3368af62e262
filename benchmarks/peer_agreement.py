"""How far esker's logits are from llama.cpp's on the CPU, for synthetic files at true widths.

The figure is the median normalised squared error over the last positions of a long prompt.
Arguments that are not listed here go to `esker score`.
"""

import argparse
import sys
import tempfile
from contextlib import closing
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from esker.errors import EskerError
from esker.formats import read_gguf, synthetic

from .agreement import BOUND, median_error
from .children import BenchmarkError, PeerProcess, esker_command, run

TABLE_ROWS = 100_000
PEER_CHUNK = 512


def sharpen_attention(model: Path, factor: float) -> None:
    """Random attention averages thousands of values, so that it hardly matters which are kept."""
    with model.open("r+b") as file:
        for name, weight in read_gguf(model).weights.items():
            if name.endswith("attn_q_norm.weight") and weight.source:
                file.seek(weight.source.offset)
                file.write((weight.decode() * factor).astype("<f4").tobytes())


def peer_logits(model: Path, tokens: Path, args: argparse.Namespace) -> NDArray[Any]:
    out = model.with_name("peer.npy")
    with closing(PeerProcess(args.peer_python, args.deadline)) as peer:
        peer.ask("load", path=str(model), on_card=False, host_experts=False)
        limits = {"chunk": PEER_CHUNK, "threads": args.threads, "last": args.last}
        peer.ask("score", tokens=str(tokens), logits=str(out), **limits)
    return np.asarray(np.load(out))


def esker_logits(
    model: Path, tokens: Path, args: argparse.Namespace, options: list[object]
) -> NDArray[Any]:
    out = model.with_name("esker.npy")
    command = esker_command("score", model, "--tokens", tokens, "--logits", out)
    command += ["--last", args.last, "--context", args.count, "--threads", args.threads]
    run([*command, *options], args.deadline)
    return np.asarray(np.load(out))


def compare(build: synthetic.Build, args: argparse.Namespace, options: list[str]) -> bool:
    with tempfile.TemporaryDirectory(dir=args.folder) as scratch:
        model, tokens = Path(scratch, "model.gguf"), Path(scratch, "tokens")
        cuts = synthetic.Cuts(args.layers, args.experts, TABLE_ROWS)
        synthetic.write_synthetic(model, build, cuts)
        sharpen_attention(model, args.sharpen)
        synthetic.token_stream(build.vocabulary, args.count)[: args.count].tofile(tokens)
        expected = peer_logits(model, tokens, args)

        def error(*more: object) -> float:
            return median_error(esker_logits(model, tokens, args, [*options, *more]), expected)

        agree = True
        for backend in args.backends:
            found = error("--backend", backend)
            agree &= found < BOUND
            print(
                f"{build!s:32}{backend:8}{found:.1e}", "" if found < BOUND else "OVER", flush=True
            )
        if args.dense and build.architecture == "qwen4exp":
            found = error("--backend", args.backends[-1], "--indexer-budget", args.count)
            print(f"{build!s:32}{'dense':8}{found:.1e}", flush=True)
    return agree


def main() -> None:
    parser = argparse.ArgumentParser(
        prog="python -m benchmarks.peer_agreement", description=__doc__, allow_abbrev=False
    )
    add = parser.add_argument
    add("--builds", nargs="+", metavar="MODEL:BUILD", help="by default, all")
    add("--backends", nargs="+", default=["cpu"])
    add("--count", type=int, default=8192, help="tokens of the prompt")
    add("--last", type=int, default=64, help="positions to compare")
    add("--layers", type=int, default=4)
    add("--experts", type=int, help="fewer than the true number")
    add("--dense", action="store_true", help="also show the error with block selection left out")
    add("--sharpen", type=float, default=1.0, help="multiplies attention's scores")
    add("--threads", type=int, default=8)
    add("--folder", type=Path, help="where each file lies while it is used")
    add("--peer-python", default=sys.executable, help="a Python that has llama-cpp-python")
    add("--deadline", type=float, default=3600, metavar="SECONDS", help="for one run")
    args, esker_options = parser.parse_known_args()
    if not 0 < args.last <= args.count:
        parser.error("--last must be from 1 to --count")
    named = [synthetic.find_build(name) for name in args.builds or ()]
    results = [compare(build, args, esker_options) for build in named or synthetic.known_builds()]
    if not all(results):
        raise BenchmarkError(f"some errors are over the bound of {BOUND}")


if __name__ == "__main__":
    try:
        main()
    except (BenchmarkError, EskerError, OSError) as error:
        sys.exit(f"error: {error}")
