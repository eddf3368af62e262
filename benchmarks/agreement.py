"""How far a card's logits are from the CPU backend's, with none, some and all experts cached.

The figure is the median over positions of the normalised squared error. Rounding activations to
int8 magnifies last-bit differences until a router's near tie falls the other way, and in a deep
model nearly every position meets such a tie. So it is also measured with the routes held fixed,
and with `--activations int16`.
"""

import argparse
from contextlib import closing
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from esker import nn
from esker.api.devices import DeviceChoice, open_device
from esker.device import Device, DeviceOptions
from esker.engine.belongings import Host
from esker.engine.messages import Batch, Draw, Span
from esker.engine.pipeline import Pipeline
from esker.engine.stage import Stage
from esker.formats import read_gguf
from esker.hooks.registry import find_architecture, find_cache_policy
from esker.nn.model import build_model
from esker.placement.plan import Machine, Wishes
from esker.placement.planner import plan_stage
from esker.tensor import Tensor, Weight, ops

BOUND = 1e-3
SHARES = (0.0, 0.25, 1.0)

Logits = tuple[NDArray[np.float32], ...]


def with_fixed_routes(model: nn.Model, positions: int) -> nn.Model:
    """Each router gives way to a seeded table of logits by position."""
    rng = np.random.default_rng(0)

    def fixed(block: Any) -> Any:
        experts = block.experts.experts.count
        table = Weight.from_floats("routes", rng.standard_normal((positions, experts)))

        def mixture(x: nn.Rows) -> Any:
            result, traced = block.experts(x), x.trace.ops
            at, route = [(i, op) for i, op in enumerate(traced) if isinstance(op, ops.Route)][-1]
            lookup = ops.Embed(x.trace.input("positions"), table, 1.0, Tensor(experts))
            traced[at : at + 1] = [lookup, replace(route, logits=lookup.out)]
            return result

        return replace(block, experts=mixture)

    return replace(model, blocks=[fixed(block) for block in model.blocks])


def errors(actual: NDArray[np.float32], expected: NDArray[np.float32]) -> NDArray[np.float32]:
    return np.asarray(((actual - expected) ** 2).sum(1) / (expected**2).sum(1))


def median_error(actual: NDArray[np.float32], expected: NDArray[np.float32]) -> float:
    return float(np.median(errors(actual, expected)))


def run(pipeline: Pipeline, tokens: list[int], prompt: int) -> tuple[Logits, str]:
    """The logits of the prompt and of single steps, and where the steps' experts ran."""

    def logits(start: int, end: int) -> NDArray[np.float32]:
        span = Span.of(0, tokens, start, end, (Draw(),) * (end - start))
        result = pipeline.step(Batch((span,), keep_logits=True))
        assert result.logits is not None
        return result.logits

    read = logits(0, prompt)
    pipeline.settle()
    before = pipeline.counts()
    decoded = np.concatenate([logits(at, at + 1) for at in range(prompt, len(tokens))])
    return (read, decoded), str(vars(pipeline.counts() - before))


def compare(model: nn.Model, card: Device, cpu: Device, args: argparse.Namespace) -> float:
    """Prints each figure, and returns the worst."""
    tokens = np.fromfile(args.tokens, "<i4")[: args.prompt + args.decode].tolist()
    host = Host(cpu, args.threads, find_cache_policy("frequency").create)

    def run_on(device: Device, share: float | None) -> tuple[Logits, str]:
        wishes = Wishes(expert_cache=share, context=len(tokens), chunk=args.prompt)
        plan = plan_stage(model, range(len(model.blocks)), Machine.around(device), wishes)
        with closing(Pipeline([Stage(plan, device, host)])) as pipeline:
            return run(pipeline, tokens, args.prompt)

    expected, _ = run_on(cpu, None)
    worst = 0.0
    for share in SHARES:
        actual, roads = run_on(card, share)
        by_position = list(map(errors, actual, expected))
        prompt, decode = (float(np.median(each)) for each in by_position)
        over = np.mean(np.concatenate(by_position) >= BOUND)
        figures = f"prompt {prompt:.1e}, decode {decode:.1e}, {over:.0%} of positions over"
        print(f"  {share:4.0%} cached: {figures}  {roads}")
        worst = float(np.max([worst, prompt, decode]))  # Python's own would pass over a NaN
    return worst


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", type=Path)
    parser.add_argument("tokens", type=Path, help="little-endian int32 ids")
    parser.add_argument("--backend", default="cuda")
    parser.add_argument("--prompt", type=int, default=256)
    parser.add_argument("--decode", type=int, default=64)
    parser.add_argument("--threads", type=int, default=8)
    args = parser.parse_args()

    file = read_gguf(args.model)
    model = build_model(find_architecture(file), file)
    models = {
        "its own routes": model,
        "fixed routes": with_fixed_routes(model, args.prompt + args.decode),
        "its own routes and int16 activations": replace(model, wide=True),
    }
    options = DeviceOptions(args.threads)
    with (
        open_device(DeviceChoice(args.backend), options) as card,
        open_device(DeviceChoice("cpu"), options) as cpu,
    ):
        for name, variant in models.items():
            print(f"With {name}:", flush=True)
            worst = compare(variant, card, cpu, args)
            print(f"  {'within' if worst < BOUND else 'OVER'} the bound of {BOUND}", flush=True)


if __name__ == "__main__":
    main()
