"""Plugins and a plan become an engine."""

import hashlib
import logging
import os
from contextlib import ExitStack, closing, suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

from ..device import Device
from ..engine.pipeline import Pipeline
from ..engine.residency import Host
from ..engine.stage import Stage
from ..errors import DeviceError, MemoryBudgetError, UnavailableError
from ..formats import ModelFile, progress_bars, read_gguf, resolve_model
from ..hooks import checkpoint_importers
from ..hooks.registry import find_architecture, find_cache_policy
from ..host import storage_root
from ..host.settings import Settings, read_settings
from ..host.sizes import format_size
from ..host.timeline import check_trace_path
from ..nn.model import Model, build_model, trace_layers
from ..nn.options import ModelOptions
from ..placement.fallback import check_op_names, describe_fallback
from ..placement.limits import bandwidths_for
from ..placement.plan import Handoff, Machine, StagePlan, Wishes
from ..placement.planner import plan_stage
from ..tensor import Program
from .devices import (
    HOST_BACKEND,
    DeviceChoice,
    candidates,
    chosen_device,
    device_options,
    find_device,
    open_device,
)
from .engine import Engine
from .first_use import open_checked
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
    choice = chosen_device(settings)
    if choice.backend != "auto":
        find_device(choice)  # a mistake should not cost a download
    find_cache_policy(settings.cache_policy)
    if settings.trace:
        check_trace_path(settings.trace)
    with progress_bars() as progress:
        path = resolve_model(model, checkpoint_importers(), progress)
    return read_gguf(path)


def start_runtime(
    file: ModelFile, settings: Settings, gives_routes: bool = False, serving: bool = False
) -> Runtime:
    """A server's runtime has several slots by default, and parks conversations."""
    if not serving and settings.parallel is None:
        settings = settings.model_copy(update={"parallel": 1})
    options = ModelOptions(**{name: getattr(settings, name) for name in vars(ModelOptions())})
    model = replace(build_model(find_architecture(file), file, options), gives_routes=gives_routes)
    program, _ = trace_layers(model, range(len(model.blocks)))
    check_op_names(settings.on_cpu, program)
    *cards, last = candidates(chosen_device(settings), device_options(settings))
    for choice in cards:
        try:
            runtime = _start_on(choice, file, model, program, settings, serving)
        except (UnavailableError, DeviceError, MemoryBudgetError) as error:
            if isinstance(error, MemoryBudgetError) and (settings.vram or choice.budget):
                raise  # the budget is the mistake, and the CPU would only hide it
            log.warning("Not using %s:%d: %s", choice.backend, choice.index, error)
            continue
        if len(cards) > 1:
            log.warning("Using %s (%s).", runtime.plan.device, runtime.device.info.name)
        return runtime
    return _start_on(last, file, model, program, settings, serving)


def _start_on(
    choice: DeviceChoice,
    file: ModelFile,
    model: Model,
    program: Program,
    settings: Settings,
    serving: bool,
) -> Runtime:
    options = device_options(settings)
    with ExitStack() as resources:
        device, wrong = open_checked(choice, settings, program)
        resources.enter_context(device)
        settings = settings.model_copy(update={"on_cpu": [*settings.on_cpu, *sorted(wrong)]})
        cpu = None
        if choice.backend != HOST_BACKEND:
            plain = replace(options, settings={})
            cpu = resources.enter_context(open_device(DeviceChoice(HOST_BACKEND), plain))
        wishes = _wishes(settings, device, choice)
        plan = plan_stage(model, range(len(model.blocks)), Machine.around(device, cpu), wishes)
        _report(plan, device)
        bandwidths = bandwidths_for(plan, device, options.threads)
        host = _host(cpu, options.threads, file, plan, settings) if cpu else None
        pipeline = resources.enter_context(closing(Pipeline([Stage(plan, device, host)])))
        if settings.trace:
            pipeline.trace_to(settings.trace)
        runtime = Runtime(file, model, device, plan, pipeline, settings, bandwidths, serving)
        runtime.resources.push(resources.pop_all())
        return runtime


def _wishes(settings: Settings, device: Device, choice: DeviceChoice) -> Wishes:
    wishes = Wishes(**{name: getattr(settings, name) for name in vars(Wishes())})
    if device.info.is_host and (wishes.vram or wishes.expert_cache is not None):
        log.warning("%s has no memory of its own to budget or cache in.", device.info.label)
    if choice.budget is None:
        return wishes
    if device.info.is_host:
        return replace(wishes, ram=min(choice.budget, wishes.ram or choice.budget))
    return replace(wishes, vram=min(choice.budget, wishes.vram or choice.budget))


def _host(cpu: Device, threads: int, file: ModelFile, plan: StagePlan, settings: Settings) -> Host:
    policy = find_cache_policy(settings.cache_policy)
    has_profile = settings.cache_profile and plan.handoff is not Handoff.NONE
    profile = _profile_path(file, policy.name) if has_profile else None
    return Host(cpu, threads, policy.create, profile)


def _profile_path(file: ModelFile, policy: str) -> Path | None:
    folder = storage_root() / "profiles"
    with suppress(OSError):
        folder.mkdir(parents=True, exist_ok=True)
    if not os.access(folder, os.W_OK):
        log.warning(
            "The cache starts cold without %s. Set ESKER_HOME to a writable folder.", folder
        )
        return None
    key = repr([file.path.name, sum(weight.nbytes for weight in file.weights.values()), policy])
    return folder / f"{hashlib.sha256(key.encode()).hexdigest()[:24]}.json"


def _report(plan: StagePlan, device: Device) -> None:
    sizes = ", ".join(f"{name} {format_size(nbytes)}" for name, nbytes in plan.bytes.items())
    log.info("%s (%s): %s", plan.device, device.info.name, sizes)
    chunk = str(plan.chunk)
    if plan.prompts and (least := plan.prompts[-1].program.rows) < plan.chunk:
        chunk += f" ({least} when the context is full)"
    log.info("Context %d, chunk %s, hand-off %s", plan.context, chunk, plan.handoff)
    if plan.fallback:
        log.warning("%s", describe_fallback(plan))
    if plan.handoff is not Handoff.NONE:
        experts = plan.window.expert_bytes
        log.info("The cache holds up to %.0f%% of the experts", 100 * plan.slots.nbytes / experts)
        if plan.pinned_expert_bytes < experts:
            log.warning(
                "RAM allows pinning only %s of the experts' %s. The rest stay in the file, which"
                " is slower.",
                format_size(plan.pinned_expert_bytes),
                format_size(experts),
            )
