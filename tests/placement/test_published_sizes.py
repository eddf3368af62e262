"""Plans for the published builds, from their headers alone, with the GPU kit's scratch."""

import pytest

from esker.device import DeviceInfo
from esker.placement.plan import Handoff, Machine, Wishes
from esker.placement.planner import plan_stage
from esker_simt import ROW_BUCKETS, SimtDevice
from tests.api.rig import GIB, MIB
from tests.placement.published import header_only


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
