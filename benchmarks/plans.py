"""How well the planner foresees VRAM and speed, and whether a setting by hand beats its plan.

The model is loaded once. Each run plans and opens its stage anew, as a resize does.
"""

import argparse
import os
import sys
from contextlib import closing
from dataclasses import replace
from pathlib import Path

import numpy as np

from esker.api.bench.report import Report
from esker.api.bench.timing import Task, time_round
from esker.api.hardware import wishes_of
from esker.api.loading import open_runtime
from esker.api.runtime import Runtime
from esker.errors import EskerError, MemoryBudgetError
from esker.host.settings import read_settings
from esker.placement.speed import TYPICAL_TURN

from .card import Card, VramGauge
from .children import BenchmarkError
from .synth import token_file
from .workloads import MIB

BY_HAND = ["chunk=2048", "chunk=4096", "expert_cache=5%", "handoff=segments"]


def turn_seconds(report: Report) -> float:
    return TYPICAL_TURN[0] / report.prefill_tps + TYPICAL_TURN[1] / report.decode_tps


def replan(runtime: Runtime, vram: str, by_hand: str = "") -> None:
    assert runtime.resizer
    name, _, value = by_hand.partition("=")
    given = {"vram": vram, "context": runtime.settings.context, "parallel": 1}
    wishes = wishes_of(read_settings(**given | ({name: value} if by_hand else {})))
    [opened] = runtime.resizer.used
    runtime.resizer.used = [replace(opened, candidate=replace(opened.candidate, wishes=wishes))]
    assert wishes.vram
    runtime.set_vram(wishes.vram)


def check_budget(
    runtime: Runtime, task: Task, vram: str, gauge: VramGauge, by_hand: list[str]
) -> None:
    replan(runtime, vram)
    with gauge.watching():
        measured = time_round(runtime, task)
    planned = sum(runtime.plan.stages[0].bytes.values())
    print(f"{vram}: {planned / MIB:.0f} MiB planned, {gauge.peak / MIB:.0f} at the peak")
    for name in ("prefill_tps", "decode_tps"):
        actual, predicted = getattr(measured, name), getattr(runtime.plan.prediction, name)
        print(f"  {name} {actual:.1f}, predicted {predicted:.1f} ({predicted / actual - 1:+.0%})")
    for setting in by_hand:
        try:
            replan(runtime, vram, setting)
        except MemoryBudgetError:
            print(f"  {setting}: does not fit", flush=True)
            continue
        speed = turn_seconds(measured) / turn_seconds(time_round(runtime, task))
        print(f"  {setting}: a turn is {speed:.2f} times as fast", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser("python -m benchmarks.plans", description=__doc__)
    add = parser.add_argument
    add("model", type=Path, help="a synthetic file")
    add("--vram", nargs="+", default=["6GiB", "8GiB", "12GiB", "24GiB"])
    add("--by-hand", nargs="*", default=BY_HAND, metavar="NAME=VALUE", help="settings to try")
    add("--backend", default="cuda", help="only CUDA's VRAM is measured")
    sizes = {"threads": 8, "context": 32768, "prompt": 8192, "warm": 128, "decode": 256}
    for name, usual in sizes.items():
        add(f"--{name}", type=int, default=usual)
    args = parser.parse_args()
    os.environ["ESKER_CONFIG"] = os.devnull
    tokens = np.fromfile(token_file(args.model), "<i4").tolist()
    task = Task(args.prompt, args.warm, args.decode, tokens)
    card = Card() if args.backend == "cuda" else None
    options = {name: getattr(args, name) for name in ("backend", "threads", "context")}
    options |= {"vram": args.vram[0], "draft": "none", "cache_profile": False}
    gauge = VramGauge(card)
    gauge.follow(os.getpid())
    with closing(open_runtime(args.model, **options)) as runtime:
        for vram in args.vram:
            check_budget(runtime, task, vram, gauge, args.by_hand)


if __name__ == "__main__":
    try:
        main()
    except (BenchmarkError, EskerError, OSError) as error:
        sys.exit(f"error: {error}")
