"""How far the logits of a split, or of a card with a helper, are from those of one device."""

import argparse
import sys
from contextlib import closing
from pathlib import Path
from typing import Any

import numpy as np

from esker.api.loading import open_runtime
from esker.errors import EskerError

from .agreement import BOUND, Logits, median_error, run
from .synth import token_file


def placements(first: str, second: str, layers: int, vram: str) -> dict[str, dict[str, Any]]:
    one, other = f"{first}={vram}", f"{second}={vram}"
    halves = [layers // 2, layers - layers // 2]
    return {
        f"{first} twice": {"device": [one, one], "split": halves},
        f"{first}, then {second}": {"device": [one, other], "split": halves},
        f"{second}, then {first}": {"device": [other, one], "split": halves},
        f"{first}, helped by {second}": {"device": [one], "helper": other},
    }


def main() -> None:
    parser = argparse.ArgumentParser("python -m benchmarks.splits", description=__doc__)
    add = parser.add_argument
    add("model", type=Path, help="a synthetic file of a few layers")
    add("--devices", nargs=2, default=["cuda:0", "opencl:0"], metavar="BACKEND:INDEX")
    add("--vram", default="3GiB", help="for each stage, and the helper")
    for name, usual in {"threads": 8, "prompt": 256, "decode": 64}.items():
        add(f"--{name}", type=int, default=usual)
    args = parser.parse_args()
    tokens = np.fromfile(token_file(args.model), "<i4")[: args.prompt + args.decode].tolist()
    shared = {"context": len(tokens), "chunk": args.prompt, "threads": args.threads}
    shared |= {"expert_cache": "25%", "cache_profile": False, "draft": "none"}

    def logits(**placement: Any) -> tuple[Logits, str, int]:
        with closing(open_runtime(args.model, **shared, **placement)) as runtime:
            return *run(runtime.pipeline, tokens, args.prompt), len(runtime.model.blocks)

    first, second = args.devices
    expected, _, layers = logits(device=[f"{first}={args.vram}"])
    errors: list[float] = []
    for name, placement in placements(first, second, layers, args.vram).items():
        actual, roads, _ = logits(**placement)
        errors += map(median_error, actual, expected)
        print(f"{name}: prompt {errors[-2]:.1e}, decode {errors[-1]:.1e}  {roads}", flush=True)
    if not all(error < BOUND for error in errors):
        sys.exit(f"OVER the bound of {BOUND}")


if __name__ == "__main__":
    try:
        main()
    except (EskerError, OSError) as error:
        sys.exit(f"error: {error}")
