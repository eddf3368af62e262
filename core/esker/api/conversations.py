"""Where a runtime keeps conversations, and the slots as users see them."""

import hashlib
import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from ..engine.job import Job
from ..engine.pipeline import Pipeline
from ..engine.reading import WORTH_A_CUT
from ..engine.seating import Limits, Seating
from ..engine.slots import Slots
from ..errors import EskerError, MemoryBudgetError
from ..formats import ModelFile
from ..formats.model_file import quoted
from ..host import available_memory, storage_root
from ..host.settings import Settings
from ..host.sizes import format_size
from ..nn.control_vectors import digest_of
from ..nn.options import ModelOptions
from ..placement.plan import Handoff, Plan, StagePlan
from ..state.archive import Archive
from ..state.sequences import pages_for
from ..state.shelf import Shelf
from ..tensor import PAGE_TOKENS, PAGES
from .hardware import Used

_MOST_PARKED_IN_RAM = 8 << 30
_CHECKPOINTS = range(3, 9)
"""For each slot. Within this, they take half of the RAM for parking."""
_IDLE_SHARE_OF_CACHE = 1 / 8
_SAMPLE_BYTES = 1024
_NAME = re.compile(r"[A-Za-z0-9_][A-Za-z0-9_.-]{0,127}")


@dataclass(frozen=True)
class SlotView:
    index: int
    tokens: int
    """That it has state for."""
    job: Job | None


@dataclass(frozen=True)
class SlotFile:
    name: str
    tokens: int
    nbytes: int


def model_identity(file: ModelFile, settings: Settings) -> str:
    """Of all that a conversation's state depends on. Samples of each tensor stand for the whole."""
    usual = vars(ModelOptions()).items()  # left out, so that a new option changes no identity
    options = {name: getattr(settings, name) for name, v in usual if getattr(settings, name) != v}
    if settings.control_vector:
        options["control_vector"] = digest_of(settings.control_vector)
    if settings.route_resident is not None:  # lossy, so no exact run may go on from its state
        options["route_resident"] = settings.route_resident, settings.route_resident_ranks
    digest = hashlib.sha256(repr(sorted(options.items())).encode())
    for key in sorted(key for key in file.metadata if key.startswith(f"{file.architecture}.")):
        digest.update(repr((key, np.asarray(file.metadata[key]).tolist())).encode())
    for name, weight in sorted(file.weights.items()):
        digest.update(repr((name, weight.type.name, [*map(int, weight.shape)])).encode())
        flat = weight.data.reshape(-1)
        for start in (0, len(flat) // 2):
            digest.update(flat[start : start + _SAMPLE_BYTES].tobytes())
    return digest.hexdigest()


def open_archive(plan: Plan, used: Sequence[Used], settings: Settings, identity: str) -> Archive:
    """After loading, when the RAM that is left is known."""
    budget = settings.park_ram
    if budget is None:
        spare = available_memory()
        for stage, opened in zip(plan.stages, used, strict=True):
            if opened.info.is_host and not opened.candidate.remote:  # mapped pages count as free
                spare -= stage.bytes["weights"] + stage.window.expert_bytes
        budget = min(_MOST_PARKED_IN_RAM, max(0, spare) // 4)
    folder = storage_root() / "conversations"
    return Archive(
        budget, Shelf(folder, identity, settings.park_disk) if settings.park_disk else None
    )


def seating_for(stages: Sequence[StagePlan], pipeline: Pipeline, archive: Archive) -> Seating:
    slots, checkpoints = min(stage.sequences for stage in stages), 0
    if nbytes := sum(stage.state.recurrent.nbytes for stage in stages):
        affordable = archive.budget // (2 * slots * nbytes)
        checkpoints = min(max(affordable, _CHECKPOINTS[0]), _CHECKPOINTS[-1])
    limits = limits_for(stages, pipeline, archive)
    return Seating(Slots(pipeline, slots, checkpoints), archive, limits)


def limits_for(stages: Sequence[StagePlan], pipeline: Pipeline, archive: Archive) -> Limits:
    context = min(stage.context for stage in stages)
    idle_tokens = min(map(_idle_tokens, stages)) if archive.keeps_anything else context
    # Bringing over all the absent experts takes as long as half a chunk's rows.
    dear = (stage for stage in stages if stage.has_dear_chunks)
    worth_a_cut = max([WORTH_A_CUT, *(stage.chunk // 2 for stage in dear)])
    return Limits(context, pipeline.chunk, idle_tokens, stages[0].reproducible, worth_a_cut)


def check_room_to_set_aside(plan: Plan, slots: Slots) -> None:
    """Their state waits in RAM during a resize, and is copied once more on its way back."""
    page = sum(stage.state.page.nbytes for stage in plan.stages)
    recurrent = sum(stage.state.recurrent.nbytes for stage in plan.stages)
    sizes = [pages_for(slot.length) * page + recurrent for slot in slots if slot.length]
    if (needed := sum(sizes) + max(sizes, default=0)) > available_memory():
        raise MemoryBudgetError(
            f"The conversations need {format_size(needed)} of RAM to wait in."
            " Free some, or unload the model first."
        )


def _idle_tokens(stage: StagePlan) -> int:
    if stage.handoff is Handoff.NONE or PAGES in stage.host_tables or not stage.state.page.nbytes:
        return stage.context
    return int(_IDLE_SHARE_OF_CACHE * stage.slots.nbytes / stage.slab_bytes) * PAGE_TOKENS


def saved_path(name: str) -> Path:
    if not _NAME.fullmatch(name):
        raise EskerError(
            f"{quoted(name)} cannot name a saved conversation."
            " Use up to 128 letters, digits, '_', '-' and '.', with neither of the last two first."
        )
    return storage_root() / "saved" / name
