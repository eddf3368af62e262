"""What `esker plan` reports."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, suppress
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from ..errors import MemoryBudgetError
from ..formats import ModelFile
from ..host.settings import Settings
from ..placement.computer import Candidate, Computer
from ..placement.described import described_computer
from ..placement.model_planner import ModelPlanner
from ..placement.plan import Handoff, Plan, Prediction, StagePlan
from .cluster import Cluster
from .drafting import plan_with_drafter
from .hardware import Hardware, wishes_of
from .images import find_tower
from .models import model_of

_MORE_VRAM = (4 << 30, 12 << 30)
_MORE_RAM = (16 << 30, 64 << 30)


def plan_report(file: ModelFile, settings: Settings, machine: Path | None) -> dict[str, Any]:
    """As a server would load it. Nothing is loaded."""
    tower = find_tower(file, settings)
    model, program = model_of(file, settings, reads_images=tower is not None)
    with ExitStack() as resources:
        if machine:
            computer = described_computer(machine, wishes_of(settings), settings.threads)
            computer = _with_split(computer, settings.split)
        elif settings.ray:
            computer = Cluster(file, model, settings, resources, lambda: None).computer
        else:
            tower_bytes = tower.bytes_on if tower else None
            computer = Hardware(settings, program, resources, (), tower_bytes).computer()
        planned = plan_with_drafter(file, model, settings, computer, loads=False)
    planner, plan, used = planned.planner, planned.plan, planned.candidates
    return {
        "stages": [_stage(stage, each) for stage, each in zip(plan.stages, used, strict=True)],
        "context": plan.context,
        "parallel": plan.sequences,
        **_speeds(plan.prediction),
        "hit_rate": plan.prediction.hit_rate,
        "unused": dict(plan.unused),
        "with_more": list(_with_more(planner, computer)),
    }


def in_short(plan: Plan) -> str:
    cached = [stage for stage in plan.stages if stage.handoff is not Handoff.NONE]
    words = f"about {plan.prediction.decode_tps:.0f} tokens/s expected in a long conversation"
    if cached:
        held = sum(s.slots.nbytes + (s.helper.slots.nbytes if s.helper else 0) for s in cached)
        share = min(1, held / sum(s.window.expert_bytes for s in cached))
        words += f", with {share:.0%} of the experts in VRAM"
    return words


def _with_split(computer: Computer, split: Sequence[int]) -> Computer:
    """The CPU, which comes last, takes part only if it has a count."""
    cards = [each for each in computer.candidates if not each.machine.device.is_host]
    is_for_cards = split and len(split) == len(cards)
    return replace(computer, candidates=cards if is_for_cards else computer.candidates, split=split)


def _speeds(prediction: Prediction) -> dict[str, float]:
    return {"prefill_tps": prediction.prefill_tps, "decode_tps": prediction.decode_tps}


def _stage(plan: StagePlan, candidate: Candidate) -> dict[str, Any]:
    info, experts, cached = candidate.machine.device, plan.window.expert_bytes, plan.slots.nbytes
    on_cards = cached + (helper.slots.nbytes if (helper := plan.helper) else 0)
    return {
        "device": plan.device,
        "name": info.name,
        "layers": list(plan.layers),
        "bytes": sum(plan.bytes.values()),
        "budget": plan.budget,
        "memory": dict(plan.bytes),
        "expert_bytes": experts,
        "cached_expert_bytes": cached,
        "pinned_expert_bytes": plan.pinned_expert_bytes,
        "disk_expert_bytes": max(0, experts - on_cards - plan.tier.nbytes) if plan.tier else 0,
        "prompt_bytes": max((prompt.nbytes for prompt in plan.prompts), default=0),
        "state_bytes": plan.state_slabs * plan.slab_bytes,
        "kv_place": "host" if plan.pages_in_ram else "device",
        "chunk": plan.chunk,
        "handoff": plan.handoff.value,
        "is_cpu": info.is_host,
        "helper": helper
        and {"device": helper.device, "budget": helper.budget, "memory": dict(helper.bytes)},
    }


def _with_more(planner: ModelPlanner, computer: Computer) -> Iterator[dict[str, Any]]:
    def outcome(of: str, nbytes: int, grown: Callable[[Candidate], Candidate]) -> dict[str, Any]:
        richer = replace(computer, candidates=[grown(each) for each in computer.candidates])
        return {"of": of, "bytes": nbytes, **_speeds(planner.choose(richer).prediction)}

    for card in (each for each in computer.candidates if not each.machine.device.is_host):
        for nbytes in _MORE_VRAM:
            with suppress(MemoryBudgetError):
                yield outcome(card.label, nbytes, partial(_more_vram, card, nbytes))
    for nbytes in _MORE_RAM:
        yield outcome("RAM", nbytes, partial(_more_ram, nbytes))


def _more_vram(card: Candidate, nbytes: int, each: Candidate) -> Candidate:
    if each is not card:
        return each
    device, vram = each.machine.device, each.wishes.vram
    machine = replace(each.machine, device=replace(device, free_memory=device.free_memory + nbytes))
    return replace(each, machine=machine, wishes=replace(each.wishes, vram=vram and vram + nbytes))


def _more_ram(nbytes: int, each: Candidate) -> Candidate:
    machine, ram = replace(each.machine, free_ram=each.machine.free_ram + nbytes), each.wishes.ram
    return replace(each, machine=machine, wishes=replace(each.wishes, ram=ram and ram + nbytes))
