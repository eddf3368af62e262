"""Plugins and a plan become an engine."""

import hashlib
import logging
import os
from collections.abc import Sequence
from contextlib import ExitStack, closing, suppress
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from ..engine.belongings import Belongings, Host
from ..engine.pipeline import Pipeline
from ..errors import DeviceError, MemoryBudgetError, UnavailableError
from ..formats import ModelFile, progress_bars, read_gguf, resolve_model
from ..hooks import checkpoint_importers
from ..hooks.registry import find_architecture, find_cache_policy
from ..host import storage_root
from ..host.settings import Settings, read_settings
from ..host.sizes import format_size
from ..host.trace_file import check_trace_path
from ..nn.model import Model, build_model, trace_layers
from ..nn.options import ModelOptions
from ..placement.fallback import check_op_names, describe_fallback
from ..placement.model_planner import NO_ROOM, ModelPlanner
from ..placement.plan import Handoff, Plan, StagePlan
from ..tensor import Program
from .devices import check_devices
from .engine import Engine
from .hardware import Hardware, Opened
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


def find_model(model: str | os.PathLike[str] | None, settings: Settings) -> ModelFile:
    check_devices(settings)  # a mistake should not cost a download
    find_cache_policy(settings.cache_policy)
    if settings.trace:
        check_trace_path(settings.trace)
    with progress_bars() as progress:
        path = resolve_model(model, checkpoint_importers(), progress)
    return read_gguf(path)


def model_of(file: ModelFile, settings: Settings) -> tuple[Model, Program]:
    options = ModelOptions(**{name: getattr(settings, name) for name in vars(ModelOptions())})
    model = build_model(find_architecture(file), file, options)
    program, _ = trace_layers(model, range(len(model.blocks)))
    check_op_names(settings.on_cpu, program)
    return model, program


def start_runtime(
    file: ModelFile, settings: Settings, gives_routes: bool = False, serving: bool = False
) -> Runtime:
    """A server's runtime has several slots by default, and parks conversations."""
    if not serving and settings.parallel is None:
        settings = settings.model_copy(update={"parallel": 1})
    model, program = model_of(file, settings)
    planner = ModelPlanner(model := replace(model, gives_routes=gives_routes))
    refused: set[str] = set()
    while True:
        with ExitStack() as resources:
            hardware = Hardware(settings, program, resources, refused)
            plan, candidates = planner.plan(computer := hardware.computer())
            used = hardware.keep_only(candidates)
            _report(plan, used)
            kept = [resources.enter_context(closing(Belongings(each.device))) for each in used]
            host_for = partial(_host, hardware, file, settings)
            resizer = Resizer(planner, computer, used, kept, host_for, plan)
            try:
                pipeline = resources.enter_context(closing(Pipeline(resizer.open(plan))))
            except (UnavailableError, DeviceError, MemoryBudgetError) as error:
                _refuse(resizer.opening, error, hardware, refused)
                continue
            if settings.trace:
                pipeline.trace_to(settings.trace)
            runtime = Runtime(file, model, resizer, plan, pipeline, settings, serving)
            runtime.resources.push(resources.pop_all())
            if hardware.had_a_choice:
                log.warning("Using %s (%s).", plan.devices, runtime.device_names)
            return runtime


def _refuse(opened: Opened, error: Exception, hardware: Hardware, refused: set[str]) -> None:
    """With --backend auto, a card that fails to load gives way to another driver or device."""
    is_own_mistake = isinstance(error, MemoryBudgetError) and opened.candidate.wishes.vram
    if not hardware.is_auto or opened.device is hardware.cpu or is_own_mistake:
        raise error
    log.warning("Not using %s: %s", opened.choice.label, error)
    refused.add(opened.choice.label)


def _host(hardware: Hardware, file: ModelFile, settings: Settings, plan: StagePlan) -> Host:
    policy = find_cache_policy(settings.cache_policy)
    has_profile = settings.cache_profile and plan.ranks_experts
    profile = _profile_path(file, policy.name, plan.layers) if has_profile else None
    return Host(hardware.cpu, hardware.threads, policy.create, profile)


def _profile_path(file: ModelFile, policy: str, layers: range) -> Path | None:
    folder = storage_root() / "profiles"
    with suppress(OSError):
        folder.mkdir(parents=True, exist_ok=True)
    if not os.access(folder, os.W_OK):
        log.warning(
            "The cache starts cold without %s. Set ESKER_HOME to a writable folder.", folder
        )
        return None
    nbytes = sum(weight.nbytes for weight in file.weights.values())
    key = repr([file.path.name, nbytes, policy, layers.start, layers.stop])
    return folder / f"{hashlib.sha256(key.encode()).hexdigest()[:24]}.json"


def _report(plan: Plan, used: Sequence[Opened]) -> None:
    on_cards = any(not each.device.info.is_host for each in used)
    for label, reason in plan.unused.items():
        level = logging.WARNING if reason == NO_ROOM or not on_cards else logging.INFO
        log.log(level, "Not using %s: %s.", label, reason)
    for stage, opened in zip(plan.stages, used, strict=True):
        _report_stage(stage, opened.device.info.name)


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
    if plan.tier:
        log.warning(
            "RAM has room for only %s of the experts' %s. Others are read from the disk as they"
            " are needed, which is slower.",
            format_size(plan.tier.nbytes),
            format_size(experts),
        )
