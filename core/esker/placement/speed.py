"""The cost model: how long each run of layers would take on a device.

The constants are fitted to the measurements in docs/performance.md, as docs/placement.md shows.
"""

from dataclasses import dataclass

import numpy as np

from ..tensor import WINDOW_ROWS
from .budget import budget_of, may_move_pages_to_ram
from .computer import Candidate, Computer
from .demands import TYPICAL_POSITION, Demands, Table
from .fitting import LEAST_CONTEXT
from .footprint import ram_room
from .misses import miss_rate

TYPICAL_TURN = 1000, 200
"""Tokens read and written. A plan is chosen to end such a turn soonest."""
LONG_PROMPT = 8192

_CARD_SHARE_OF_BANDWIDTH, _CPU_SHARE_OF_BANDWIDTH = 0.6, 0.9
_MISS_SHARE_OF_BANDWIDTH = 0.7
"""The CPU gets a card's misses a few at a time."""
_CPU_ATTENTION_COST = 3
"""Its products are of floats, and those with weights of bytes. A card's pace includes attention."""
_OP_SECONDS = 1.5e-6
_STAGE_SECONDS = 4e-4
_HANDOFF_SECONDS = 25e-6
"""For a layer with any miss."""
_SEGMENT_SECONDS = 50e-6
"""For every layer."""
_SCRATCH_OVER_TENSORS = 2
"""A prompt also needs workspace, and room for the experts on their way."""


@dataclass(frozen=True)
class Costs:
    fits: Table
    """Bytes to spare, or negative."""
    miss_rate: Table
    decode: Table
    """Seconds for a token."""
    short_prompt: Table
    long_prompt: Table
    pages_in_ram: Table

    @property
    def turn(self) -> Table:
        return self.short_prompt + TYPICAL_TURN[1] * self.decode


def costs_on(candidate: Candidate, computer: Computer, demands: Demands, context: int) -> Costs:
    """`context` is the model's own."""
    d, wishes, info = demands, candidate.wishes, candidate.machine.device
    speeds, experts = candidate.speeds, np.maximum(d.experts, 1)
    remote, pc = candidate.remote, candidate.remote or computer
    free = budget_of(candidate.machine, wishes) - info.overhead - d.weights
    free -= candidate.machine.tower_bytes
    free -= d.window_scratch + _SCRATCH_OVER_TENSORS * WINDOW_ROWS * d.prompt_scratch_per_row
    free -= (wishes.parallel or 1) * d.state_per_sequence + info.pinning_overhead * d.experts
    free -= 0 if info.maps_pinned and not info.is_host else d.embedding
    pages = (wishes.context or LEAST_CONTEXT) * d.state_per_token
    may_move = np.full(pages.shape, wishes.kv_place == "host" and not info.is_host)
    pages_here = ~may_move
    if may_move_pages_to_ram(candidate.machine, wishes):
        may_move = pages < min(candidate.machine.free_ram, wishes.ram or np.inf)
        pages_here = ~may_move | (pages <= free)
    fits = free - ~may_move * pages
    fits -= bool(info.is_host and wishes.ram) * d.experts * 2 / np.maximum(2, d.layers)
    free -= pages_here * min(TYPICAL_POSITION, wishes.context or context) * d.state_per_token

    all_experts = max(1, d.experts[0, -1])
    tables = d.embedding[0, -1] + wishes.table_in_ram * d.lookups[0, -1]
    ram = ram_room(candidate.machine, wishes.ram) - tables
    cached = np.where(d.experts, np.clip(free / experts, 0, 1), 1)
    if info.is_host:
        cached, ram = np.zeros_like(cached), np.minimum(ram, free)
    elif (wish := wishes.expert_cache) is not None:
        cached = np.minimum(cached, wish if isinstance(wish, float) else wish / all_experts)
    helper = candidate.machine.helper
    helped = max(0, helper.budget - helper.machine.device.overhead) if helper else 0
    on_no_card = np.maximum(0, 1 - cached - helped / experts)
    missed = miss_rate(d.skew, on_no_card)
    # A PC's RAM serves all its stages alike, and takes the experts that their cards lack.
    on_disk = np.clip(on_no_card - np.maximum(0, ram) / (experts if remote else all_experts), 0, 1)
    disk_rate = miss_rate(d.skew, on_no_card, on_disk)

    share = _CPU_SHARE_OF_BANDWIDTH if info.is_host else _CARD_SHARE_OF_BANDWIDTH
    decode = (d.weights + d.routed + d.state_read) / (share * speeds.bandwidth)
    decode += _STAGE_SECONDS + _OP_SECONDS * d.ops
    decode += disk_rate * d.routed / pc.disk
    streamed = on_disk * d.experts / pc.disk + (1 - cached) * d.experts / speeds.link
    if not info.is_host:
        roads = speeds.link + (
            0 if wishes.reproducible else _MISS_SHARE_OF_BANDWIDTH * pc.cpu.bandwidth
        )
        decode += missed * d.routed / roads
        decode += _HANDOFF_SECONDS * d.layers * (1 - (1 - missed) ** d.choices)
        segments = 2 if helper else wishes.handoff == "segments"
        decode += _SEGMENT_SECONDS * d.layers * (cached < 1) * segments
        if helper:
            helped_rate = miss_rate(d.skew, 1 - cached) - missed
            decode += helped_rate * d.routed / (share * helper.bandwidth)
        decode += ~pages_here * (d.state_read - 2 * d.state_per_sequence) / speeds.link
    crossing = 2 * d.boundary_bytes / remote.network if remote else 0  # in, and out again
    decode += crossing + (remote.round_trip if remote else 0)

    least_staging = (not info.is_host) * (cached < 1) * d.experts / np.maximum(1, d.layers) / 4
    affordable = (free - least_staging) / (_SCRATCH_OVER_TENSORS * d.prompt_scratch_per_row)
    chunk = np.clip(affordable, WINDOW_ROWS, max(WINDOW_ROWS, wishes.chunk or info.prompt_rows))

    def prompt(tokens: int) -> Table:
        """The copies hide behind the arithmetic, or the other way round."""
        streaming = np.maximum(1, tokens / chunk) * streamed
        attention = info.is_host * _CPU_ATTENTION_COST * d.attention * tokens / TYPICAL_POSITION
        computing = tokens * (d.products + attention) / speeds.compute
        return np.asarray(np.maximum(computing, streaming) + tokens * crossing)

    prompts = prompt(TYPICAL_TURN[0]), prompt(LONG_PROMPT)
    return Costs(fits, missed, decode, *prompts, np.where(pages_here, 0.0, 1.0))
