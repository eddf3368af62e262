"""Plugins and a plan become an engine."""

import logging
import os
from collections.abc import Callable, Sequence
from contextlib import ExitStack, closing
from dataclasses import replace
from functools import partial
from typing import Any

from ..engine.belongings import Belongings
from ..engine.drafter import Drafter
from ..engine.pipeline import Pipeline
from ..errors import DeviceError, MemoryBudgetError, UnavailableError
from ..formats import ModelFile
from ..host.settings import Settings, read_settings
from ..host.sizes import format_size
from ..nn import Model
from ..placement.fallback import describe_fallback
from ..placement.model_planner import NO_ROOM
from ..placement.plan import Handoff, Plan, StagePlan
from ..tensor import Program
from .cluster import Cluster
from .drafting import plan_with_drafter
from .engine import Engine
from .hardware import Hardware, Opened, Used
from .hosts import host_for
from .images import Tower, find_tower
from .models import find_model, model_of
from .resizing import Resizer
from .runtime import Runtime

log = logging.getLogger(__name__)


def load(model: str | os.PathLike[str] | None = None, **options: Any) -> Engine:
    """Opens a GGUF file, a checkpoint folder or `org/repo[:quant]`; by default, a small Granite.

    `options` are the command line's: `backend="cuda"`, `vram="8GiB"`, `context=32768` and so on.
    """
    return Engine(open_runtime(model, **options))


def open_runtime(model: str | os.PathLike[str] | None, **options: Any) -> Runtime:
    settings = read_settings(**options)
    return start_runtime(find_model(model, settings), settings)


def start_runtime(
    file: ModelFile,
    settings: Settings,
    gives_routes: bool = False,
    serving: bool = False,
    on_wait: Callable[[], None] = lambda: None,
) -> Runtime:
    """A server's runtime has several slots by default, and parks conversations.

    `on_wait` is called, from any thread, while another PC is slow but alive.
    """
    if not serving and settings.parallel is None:
        settings = settings.model_copy(update={"parallel": 1})
    tower = find_tower(file, settings)
    model, program = model_of(file, settings, reads_images=tower is not None)
    model = replace(model, gives_routes=gives_routes)
    with ExitStack() as resources:
        resizer = None
        used: Sequence[Used]
        if settings.ray:
            cluster = Cluster(file, model, settings, resources, on_wait)
            planned = plan_with_drafter(file, model, settings, cluster.computer)
            plan, candidates, drafter = planned.plan, planned.candidates, planned.drafter
            _report(plan, used := cluster.keep_only(candidates))
            pipeline = Pipeline(cluster.open(plan, candidates))
        else:
            resizer, pipeline, drafter = _load_here(
                file, program, model, tower, settings, resources
            )
            plan, used = resizer.first, resizer.used
        resources.callback(pipeline.close)
        if settings.trace:
            pipeline.trace_to(settings.trace)
        runtime = Runtime(
            file, model, used, resizer, plan, pipeline, settings, serving, drafter, tower
        )
        runtime.resources.push(resources.pop_all())
    return runtime


def _load_here(
    file: ModelFile,
    program: Program,
    model: Model,
    tower: Tower | None,
    settings: Settings,
    owner: ExitStack,
) -> tuple[Resizer, Pipeline, Drafter | None]:
    refused: set[str] = set()
    while True:
        with ExitStack() as resources:
            hardware = Hardware(
                settings, program, resources, refused, tower.bytes_on if tower else None
            )
            planned = plan_with_drafter(file, model, settings, computer := hardware.computer())
            _report(plan := planned.plan, used := hardware.keep_only(planned.candidates))
            kept = [resources.enter_context(closing(Belongings(each.device))) for each in used]
            hosts = partial(host_for, hardware, file, settings)
            resizer = Resizer(planned.planner, computer, used, kept, hosts, plan, planned.head)
            if planned.head:
                resources.callback(planned.head.close)
            try:
                pipeline = Pipeline(resizer.open(plan))
            except (UnavailableError, DeviceError, MemoryBudgetError) as error:
                _refuse(resizer.opening, error, hardware, refused)
                continue
            if hardware.had_a_choice:
                names = " + ".join(each.info.name for each in used)
                log.warning("Using %s (%s).", plan.devices, names)
            owner.push(resources.pop_all())
            return resizer, pipeline, planned.drafter


def _refuse(opened: Opened, error: Exception, hardware: Hardware, refused: set[str]) -> None:
    """With --backend auto, a card that fails to load gives way to another driver or device."""
    is_own_mistake = isinstance(error, MemoryBudgetError) and opened.candidate.wishes.vram
    if not hardware.is_auto or opened.device is hardware.cpu or is_own_mistake:
        raise error
    log.warning("Not using %s: %s", opened.choice.label, error)
    refused.add(opened.choice.label)


def _report(plan: Plan, used: Sequence[Used]) -> None:
    on_cards = any(not each.info.is_host for each in used)
    for label, reason in plan.unused.items():
        level = logging.WARNING if reason == NO_ROOM or not on_cards else logging.INFO
        log.log(level, "Not using %s: %s.", label, reason)
    for stage, opened in zip(plan.stages, used, strict=True):
        _report_stage(stage, opened.info.name)
        if opened.candidate.machine.helper and not stage.helper:
            log.warning("Every expert fits on %s, so the helper has no work.", stage.device)
        if stage.pages_in_ram and not stage.fallback and opened.candidate.wishes.kv_place == "auto":
            log.warning(
                "The context does not fit on %s, so keys and values stay in RAM, which is slower."
                " A lower --context or --kv q8 may avoid that.",
                stage.device,
            )


def _report_stage(plan: StagePlan, name: str) -> None:
    sizes = ", ".join(f"{purpose} {format_size(nbytes)}" for purpose, nbytes in plan.bytes.items())
    log.info("%s (%s), %d layers: %s", plan.device, name, len(plan.layers), sizes)
    chunk = str(plan.chunk)
    if plan.prompts and (least := plan.prompts[-1].program.rows) < plan.chunk:
        chunk += f" ({least} when the context is full)"
    log.info("Context %d, chunk %s, hand-off %s", plan.context, chunk, plan.handoff)
    if plan.fallback:
        log.warning("%s", describe_fallback(plan))
    experts = plan.window.expert_bytes
    if plan.handoff is not Handoff.NONE:
        log.info("The cache holds up to %.0f%% of the experts", 100 * plan.slots.nbytes / experts)
    if helper := plan.helper:
        log.info("%s holds another %.0f%%", helper.device, 100 * helper.slots.nbytes / experts)
    if plan.tier:
        log.warning(
            "RAM has room for only %s of the experts' %s. Others are read from the disk as they"
            " are needed, which is slower.",
            format_size(plan.tier.nbytes),
            format_size(experts),
        )
