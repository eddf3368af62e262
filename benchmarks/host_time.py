"""Python's time in a decoding step: python -m benchmarks.host_time

Flash-Next at full size runs on a card that computes nothing and only posts routes. The scheduler,
the n-gram lookup, the cache, the policy, the dispatcher and the CPU's experts are the real ones.
"""

import argparse
import os
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from statistics import quantiles
from typing import Any
from unittest import mock

import numpy as np
from numpy.typing import NDArray

from esker.api.loading import open_runtime
from esker.api.runtime import Runtime
from esker.device import API_VERSION, Backend, DeviceInfo, Event, Executable, HostDevice, Queue
from esker.engine.job import Job
from esker.engine.sampling import Sampling
from esker.experts.costs import MissCosts
from esker.experts.native import library
from esker.formats import synthetic, write_gguf
from esker.formats.gguf_writer import StreamedWeight
from esker.hooks import hookimpl
from esker.hooks.registry import manager
from esker.host import view
from esker.tensor import WINDOW_ROWS, Bindings, Program, doorbell
from esker.tensor.ops import Op

_BOTH_ROADS = MissCosts(pull=30e-6, cpu=40e-6)
_ONLY_PULLS = MissCosts(pull=30e-6, cpu=1.0)
_WARM_STEPS, _STEPS = 64, 256


class EmptyCard(HostDevice):
    """It notes the calling thread's CPU time at each launch, and whenever it is asked if done."""

    def __init__(self) -> None:
        self.info = DeviceInfo("empty", 0, "no card", "none", 16 << 30, maps_pinned=True)
        self.launch_began = self.launch_ended = 0.0
        self.asked: list[float] = []

    @hookimpl
    def esker_backends(self) -> list[Backend]:
        return [Backend("empty", API_VERSION, lambda: 1, lambda index, options: self)]

    def upload(self, address: int, source: NDArray[Any], queue: Queue = Queue.MAIN) -> None:
        pass

    def download(self, target: NDArray[Any], address: int, queue: Queue = Queue.MAIN) -> None:
        pass

    def record(self, queue: Queue = Queue.MAIN) -> Event:
        return self if queue is Queue.MAIN else super().record(queue)

    def done(self) -> bool:
        self.asked.append(time.thread_time())
        return True

    def supports(self, op: Op) -> bool:
        return True

    def compile(self, program: Program, bindings: Bindings) -> Executable:
        return (
            _Router(self, program, bindings)
            if not program.is_prompt and program.banks
            else mock.Mock()
        )


class _Router:
    """Rings for every layer at once, with skewed choices that were drawn beforehand."""

    def __init__(self, card: EmptyCard, program: Program, bindings: Bindings) -> None:
        banks, rng = program.banks, np.random.default_rng(0)
        self._card = card
        self._routes = view(
            bindings[doorbell.ROUTES], np.int32, len(banks), WINDOW_ROWS, banks[0].top_k
        )
        signals = view(bindings[doorbell.SIGNALS], np.int32, len(banks), doorbell.SIGNAL_BYTES // 4)
        self._rung = signals[:, library()[1].ESKER_RUNG]
        odds = -1.2 * np.log(np.arange(banks[0].count) + 8)
        noises = (rng.gumbel(size=(len(banks), len(odds))) for _ in range(_WARM_STEPS + _STEPS))
        self._choices = [np.argsort(-odds - noise)[:, : banks[0].top_k].copy() for noise in noises]

    def launch(self, rows: int, outputs: int) -> None:
        self._card.launch_began = time.thread_time()
        self._routes[:, 0] = self._choices.pop()
        self._rung[:] = 1
        self._card.asked.clear()
        self._card.launch_ended = time.thread_time()


@contextmanager
def flash_on(card: EmptyCard, quant: str, costs: MissCosts, **options: Any) -> Iterator[Runtime]:
    """The file is one hole, and its experts count as pinned without being read."""
    build, cuts = synthetic.find_build(f"qwen4exp:{quant}"), synthetic.Cuts(table_rows=4_000_000)
    with (
        tempfile.TemporaryDirectory() as home,
        mock.patch.dict(os.environ, ESKER_HOME=home),
        mock.patch("esker.experts.store.read_file_range", lambda *_: None),
        mock.patch("esker.placement.plan.available_memory", lambda: 1 << 40),
        mock.patch("esker.engine.residency.stored_costs", lambda *_: costs),
    ):
        path = Path(home, "flash.gguf")
        write_gguf(
            path, build.metadata(cuts), [StreamedWeight(*e, None) for e in build.tensors(cuts)]
        )
        options |= {"backend": "empty", "vram": "12GiB", "context": 32768, "threads": 1}
        manager().register(card)
        try:
            with closing(open_runtime(path, first_use_check=False, **options)) as runtime:
                for lookup in runtime.plan.stages[0].window.lookups.values():
                    lookup.table.data.max()  # into the file cache, so that no disk is timed
                yield runtime
        finally:
            manager().unregister(card)


def step_seconds(runtime: Runtime, card: EmptyCard) -> dict[str, list[float]]:
    tokens = np.random.default_rng(0).integers(runtime.model.vocabulary, size=_WARM_STEPS + _STEPS)
    job = Job([1], len(tokens) + 1, Sampling(), script=tokens.tolist())
    runtime.submit(job)
    before, beside, after = [], [], []
    for _ in tokens:
        began = time.thread_time()
        runtime.advance()
        after.append(time.thread_time() - card.asked[-1])
        before.append(card.launch_began - began)
        beside.append(card.asked[-1] - card.launch_ended)
    print(f"{job.experts.hit_rate:.0%} hits", file=sys.stderr)
    parts = {
        "before the launch": before,
        "after the card is done": after,
        "the card waits for, in all": np.add(before, after).tolist(),
        "while the card works": beside,
    }
    return {name: seconds[_WARM_STEPS:] for name, seconds in parts.items()}


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.host_time", description=__doc__)
    parser.add_argument("--build", default="Q2_0", help="of Flash-Next")
    parser.add_argument(
        "--only-pulls", action="store_true", help="no experts on the CPU, whose caches stay warm"
    )
    parser.add_argument("--trace", metavar="FILE", help="to see what a trace costs")
    args = parser.parse_args()
    card, costs = EmptyCard(), _ONLY_PULLS if args.only_pulls else _BOTH_ROADS
    with flash_on(card, args.build, costs, trace=args.trace) as runtime:
        parts = step_seconds(runtime, card)
    for name, seconds in parts.items():
        low, median, high = (1e6 * value for value in quantiles(seconds))
        print(f"{name:28}{median:5.0f} µs (quartiles {low:.0f} and {high:.0f})")


if __name__ == "__main__":
    main()
