"""Tiny random models in which every branch matters, and stages that run them."""

import itertools
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
import pytest
from numpy.typing import NDArray

from esker import nn
from esker.device import Device, ReferenceDevice
from esker.engine.belongings import Belongings, Host
from esker.engine.messages import Batch, Draw, Span
from esker.engine.pipeline import Pipeline
from esker.engine.stage import Stage
from esker.errors import UnavailableError
from esker.experts.costs import MissCosts
from esker.formats import ModelFile
from esker.hooks.registry import find_architecture, find_cache_policy
from esker.nn.model import build_model
from esker.placement.plan import Machine, Wishes
from esker.placement.planner import plan_stage
from esker.tensor import Weight

from .case import row_errors
from .tiny_flash import flash
from .weights import random_gain, random_weight

WIDTH, VOCABULARY, LAYERS, EXPERTS, TOP_K = 256, 301, 3, 12, 3
EVEN_COSTS = MissCosts(pull=1e-4, cpu=1e-4, cpu_extra_row=1e-6)
"""So that a layer with several misses uses both roads."""


@cache
def transformer_file() -> ModelFile:
    """A qwen3moe with two sizes of expert."""
    rng = np.random.default_rng(0)
    matrices: dict[str, tuple[Any, ...]] = {
        "token_embd": ("Q4_K", VOCABULARY, WIDTH),
        "output": ("Q6_K", VOCABULARY, WIDTH),
    }
    norms = {"output_norm": WIDTH}
    for layer in range(LAYERS):
        block = {
            "attn_q": ("Q4_K", 256, WIDTH),
            "attn_k": ("Q4_K", 128, WIDTH),
            "attn_v": ("Q6_K", 128, WIDTH),
            "attn_output": ("Q8_0", WIDTH, 256),
            "ffn_gate_inp": ("F32", EXPERTS, WIDTH),
            "ffn_gate_exps": ("Q4_K", EXPERTS, 64, WIDTH),
            "ffn_up_exps": ("Q4_K", EXPERTS, 64, WIDTH),
            "ffn_down_exps": ("Q4_0" if layer % 2 else "Q8_0", EXPERTS, WIDTH, 64),
        }
        gains = {"attn_norm": WIDTH, "ffn_norm": WIDTH, "attn_q_norm": 64, "attn_k_norm": 64}
        matrices |= {f"blk.{layer}.{name}": form for name, form in block.items()}
        norms |= {f"blk.{layer}.{name}": width for name, width in gains.items()}
    weights = [random_gain(rng, width, f"{name}.weight") for name, width in norms.items()]
    for name, (kind, *shape) in matrices.items():
        gain = {"token_embd": WIDTH**0.5}.get(name, 0.5 if "output" in name else 1.0)
        weights.append(random_weight(rng, kind, *shape, name=f"{name}.weight", gain=gain))
    sizes = {
        "block_count": LAYERS,
        "context_length": 1024,
        "embedding_length": WIDTH,
        "attention.head_count": 4,
        "attention.head_count_kv": 2,
        "attention.key_length": 64,
        "attention.layer_norm_rms_epsilon": 1e-6,
        "rope.freq_base": 1e4,
        "expert_count": EXPERTS,
        "expert_used_count": TOP_K,
        "expert_feed_forward_length": 64,
    }
    metadata = {f"qwen3moe.{key}": value for key, value in sizes.items()}
    named = {weight.name: weight for weight in weights}
    return ModelFile(Path("tiny"), {"general.architecture": "qwen3moe", **metadata}, named)


@cache
def transformer() -> nn.Model:
    return build_model(find_architecture(transformer_file()), transformer_file())


@dataclass(frozen=True)
class _RecurrentBlock:
    norm: nn.RMSNorm
    projections: tuple[Weight, ...]
    rule: nn.DeltaRule
    output: nn.Linear

    def __call__(self, x: nn.Rows) -> nn.Rows:
        return x + self.output(self.rule(*nn.project(self.norm(x), *self.projections)))


@cache
def hybrid() -> nn.Model:
    """The transformer with a delta rule before its first and its last layer."""
    rng = np.random.default_rng(1)

    def recurrent() -> _RecurrentBlock:
        heights = {"Q8_0": (64, 64, 128), "F32": (4, 4)}
        rate, bias = -rng.uniform(0.1, 1, 4), rng.uniform(-4, -2, 4)
        return _RecurrentBlock(
            nn.RMSNorm(random_gain(rng, WIDTH), 1e-6),
            tuple(random_weight(rng, kind, n, WIDTH) for kind in heights for n in heights[kind]),
            nn.DeltaRule(Weight.from_floats("rate", rate), Weight.from_floats("bias", bias), 32),
            nn.Linear(random_weight(rng, "Q8_0", WIDTH, 128, gain=4.0)),
        )

    *early, last = transformer().blocks
    return replace(transformer(), blocks=[recurrent(), *early, recurrent(), last])


MODELS = {"transformer": transformer, "flash": flash}


def open_stage(
    model: nn.Model,
    device: Device,
    cpu: Device,
    layers: range | None = None,
    costs: MissCosts = EVEN_COSTS,
    belongings: Belongings | None = None,
    **wishes: Any,
) -> Stage:
    wanted = replace(Wishes(context=640, chunk=128, parallel=4), **wishes)
    try:
        plan = plan_stage(model, layers or range(len(model.blocks)), Machine.around(device), wanted)
    except UnavailableError as error:
        pytest.skip(f"unsupported: {error}")
    policy = find_cache_policy("frequency").create
    return Stage(plan, device, Host(cpu, 2, policy, costs=costs), belongings)


@contextmanager
def running(
    model: nn.Model, device: Device, cpu: Device, cuts: Sequence[int] = (), **wishes: Any
) -> Iterator[Pipeline]:
    edges = [0, *cuts, len(model.blocks)]
    with ExitStack() as stack:
        stages = [
            stack.enter_context(closing(open_stage(model, device, cpu, layers, **wishes)))
            for layers in map(range, edges, edges[1:])
        ]
        yield Pipeline(stages)


def span(sequence: int, tokens: list[int], start: int, end: int, tentative: int = 0) -> Span:
    """Every row wants its logits."""
    return Span.of(sequence, tokens, start, end, (Draw(),) * (end - start), tentative)


def logits_of(pipeline: Pipeline, *spans: Span) -> NDArray[np.float32]:
    result = pipeline.step(Batch(spans, keep_logits=True))
    assert result.logits is not None
    assert result.logits.std(1).min() > 0.1, "these are no model's logits"
    assert result.tokens == result.logits.argmax(1).tolist()
    return result.logits


def read_in_chunks(
    pipeline: Pipeline, sequence: int, tokens: list[int], edges: Sequence[int]
) -> NDArray[np.float32]:
    spans = (span(sequence, tokens, start, end) for start, end in itertools.pairwise(edges))
    return np.concatenate([logits_of(pipeline, each) for each in spans])


def some_tokens(seed: int, count: int = 150) -> list[int]:
    return np.random.default_rng(seed).integers(VOCABULARY, size=count).tolist()  # type: ignore[no-any-return]


@cache
def reference_logits(model_name: str) -> NDArray[np.float32]:
    """For `some_tokens(0)`."""
    reference = ReferenceDevice()
    with running(MODELS[model_name](), reference, reference) as pipeline:
        return read_in_chunks(pipeline, 0, some_tokens(0), [0, 100, 150])


def assert_agree(actual: NDArray[np.float32], expected: NDArray[np.float32]) -> None:
    """The median ignores near ties in a router, where a last bit changes an expert."""
    assert actual.shape == expected.shape
    assert np.isfinite(actual).all()
    assert np.median(row_errors(actual, expected)) < 1e-3
