"""Plans for the published builds, from their headers alone, with the GPU kit's scratch."""

from pathlib import Path

import numpy as np
import pytest

from esker.device import DeviceInfo
from esker.formats import ModelFile
from esker.formats.synthetic import Cuts, find_build
from esker.hooks.registry import find_architecture
from esker.nn.model import build_model
from esker.placement.plan import Handoff, Machine, Wishes
from esker.placement.planner import plan_stage
from esker.tensor import Weight
from esker_simt import ROW_BUCKETS, SimtDevice
from tests.api.rig import GIB, MIB


def header_only(name):
    build, weights = find_build(name), {}
    for tensor, kind, shape in build.tensors(Cuts()):
        row = np.zeros(kind.nbytes(shape[-1]), np.uint8)
        weights[tensor] = Weight(tensor, kind, shape, np.broadcast_to(row, (*shape[:-1], len(row))))
    metadata = {key: np.asarray(value).tolist() for key, value in build.metadata(Cuts()).items()}
    file = ModelFile(Path(name), metadata, weights)
    return build_model(find_architecture(file), file)


def machine_with_a_card():
    """It has what CUDA takes for itself, and is never run."""
    abstract = dict.fromkeys(SimtDevice.__abstractmethods__)
    card = type("Card", (SimtDevice,), abstract | {"lanes": 32, "_polling_rate": 1.0})()
    card.info = DeviceInfo(
        *("card", 0, "card", "none", 24 * GIB, 600 * MIB, 1 / 448),
        maps_pinned=True,
        row_buckets=ROW_BUCKETS,
        prompt_rows=8192,
    )
    return Machine(card.info, 64 * GIB, card.supports, card.workspace, card.weight_bytes)


@pytest.mark.parametrize(
    ("build", "vram", "context", "last_chunk"),
    [
        pytest.param("qwen4exp:Q2_0", 12, 1 << 17, 4096, marks=pytest.mark.slow),
        ("qwen4exp:IQ3_XXS", 12, 1 << 17, 4096),
        pytest.param("qwen4exp:Q2_0", 12, 1 << 18, 1024, marks=pytest.mark.slow),
        ("qwen35moe", 6, 1 << 17, 1024),
    ],
)
def test_a_long_prompt_keeps_large_chunks(build, vram, context, last_chunk):
    model, wishes = header_only(build), Wishes(vram * GIB, context=context)
    plan = plan_stage(model, range(len(model.blocks)), machine_with_a_card(), wishes)
    assert sum(plan.bytes.values()) <= vram * GIB
    assert (plan.handoff, plan.chunk) == (Handoff.DOORBELLS, 8192)
    assert plan.prompts[-1].program.rows >= last_chunk
