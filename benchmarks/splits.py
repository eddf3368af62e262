"""A split, or a card with a helper, against one device: its logits, or with --speed its pace."""

import argparse
import sys
import time
from contextlib import ExitStack, closing
from dataclasses import replace
from pathlib import Path
from statistics import quantiles
from typing import Any

import numpy as np

from esker.api.loading import open_runtime
from esker.engine.messages import Batch, Draw, Span
from esker.engine.pipeline import Pipeline
from esker.errors import EskerError
from esker.formats import read_gguf

from .agreement import BOUND, Logits, median_error, run
from .synth import token_file

_PLAIN: dict[str, Any] = {"cache_profile": False, "draft": "none"}
_STEPS_AT_A_TURN = 16


def halves_of(layers: int) -> list[int]:
    return [layers // 2, layers - layers // 2]


def placements(first: str, second: str, layers: int, vram: str) -> dict[str, dict[str, Any]]:
    one, other = f"{first}={vram}", f"{second}={vram}"
    halves = halves_of(layers)
    return {
        f"{first} twice": {"device": [one, one], "split": halves},
        f"{first}, then {second}": {"device": [one, other], "split": halves},
        f"{second}, then {first}": {"device": [other, one], "split": halves},
        f"{first}, helped by {second}": {"device": [one], "helper": other},
    }


def compare_speed(tokens: list[int], args: argparse.Namespace) -> None:
    """Both stay loaded and take turns, since whole runs vary by more than they differ."""
    device, layers = f"{args.devices[0]}={args.vram}", read_gguf(args.model).integer(".block_count")
    options = {"threads": args.threads, "context": len(tokens), "expert_cache": "22%", **_PLAIN}
    with ExitStack() as loaded:
        pipelines = []
        for stages in (2, 1):
            split = halves_of(layers) if stages > 1 else []
            runtime = open_runtime(args.model, device=[device] * stages, split=split, **options)
            pipelines.append(loaded.enter_context(closing(runtime)).pipeline)

        def seconds(pipeline: Pipeline, start: int, end: int, at_once: int) -> float:
            started = time.perf_counter()
            for at in range(start, end, at_once):
                span = Span.of(0, tokens, at, min(at + at_once, end), (Draw(),))
                pipeline.step(Batch((replace(span, upcoming=()),)))
            pipeline.settle()
            return time.perf_counter() - started

        for pipeline in pipelines:
            seconds(pipeline, 0, args.prompt, pipeline.chunk)
        starts = range(args.prompt, len(tokens) - _STEPS_AT_A_TURN + 1, _STEPS_AT_A_TURN)
        turns = [
            [seconds(each, at, at + _STEPS_AT_A_TURN, 1) for each in pipelines] for at in starts
        ]
    low, middle, high = quantiles(one / two for two, one in turns[1:])
    print(f"Two stages decode at {middle:.1%} of one's speed (quartiles {low:.1%} and {high:.1%}).")


def compare_logits(tokens: list[int], args: argparse.Namespace) -> None:
    shared = {"context": len(tokens), "chunk": args.prompt, "threads": args.threads}
    shared |= {"expert_cache": "25%", **_PLAIN}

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


def main() -> None:
    parser = argparse.ArgumentParser("python -m benchmarks.splits", description=__doc__)
    add = parser.add_argument
    add("model", type=Path, help="a synthetic file; for logits, one of a few layers")
    add("--speed", action="store_true", help="of the first device twice, against once")
    add("--devices", nargs=2, default=["cuda:0", "opencl:0"], metavar="BACKEND:INDEX")
    add("--vram", default="3GiB", help="for each stage, and the helper")
    for name, usual in {"threads": 8, "prompt": 256, "decode": 64}.items():
        add(f"--{name}", type=int, default=usual)
    args = parser.parse_args()
    if args.speed and args.decode < 3 * _STEPS_AT_A_TURN:
        parser.error(f"--speed needs a --decode of at least {3 * _STEPS_AT_A_TURN}")
    tokens = np.fromfile(token_file(args.model), "<i4")[: args.prompt + args.decode].tolist()
    (compare_speed if args.speed else compare_logits)(tokens, args)


if __name__ == "__main__":
    try:
        main()
    except (EskerError, OSError) as error:
        sys.exit(f"error: {error}")
