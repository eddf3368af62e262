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
from ..formats import ModelFile, progress_bars, read_gguf, resolve_model
from ..hooks import checkpoint_importers
from ..hooks.registry import find_architecture, find_cache_policy
from ..host import storage_root
from ..host.settings import Settings, read_settings
from ..host.sizes import format_size
from ..nn.model import build_model
from ..placement.plan import Handoff, Machine, StagePlan, Wishes
from ..placement.planner import plan_stage
from .devices import (
    HOST_BACKEND,
    DeviceChoice,
    chosen_device,
    device_options,
    find_device,
    open_device,
)
from .engine import Engine
from .runtime import Runtime

log = logging.getLogger(__name__)


def load(model: str | os.PathLike[str] | None = None, **options: Any) -> Engine:
    """Opens a GGUF file, a checkpoint folder or `org/repo[:quant]`; by default, a small Granite.

    `options` are the command line's: `backend="cuda"`, `vram="8GiB"`, `context=32768` and so on.
    """
    return Engine(open_runtime(model, **options))


def open_runtime(model: str | os.PathLike[str] | None, **options: Any) -> Runtime:
    settings = read_settings(**options)
    choice = chosen_device(settings)
    if choice.backend != "auto":
        find_device(choice)  # a mistake should not cost a download
    find_cache_policy(settings.cache_policy)
    with progress_bars() as progress:
        path = resolve_model(model, checkpoint_importers(), progress)
    return start_runtime(read_gguf(path), settings)


def start_runtime(file: ModelFile, settings: Settings) -> Runtime:
    model = build_model(find_architecture(file), file)
    choice = chosen_device(settings)
    with ExitStack() as resources:
        device = resources.enter_context(open_device(choice, device_options(settings)))
        wishes = _wishes(settings, device, choice)
        plan = plan_stage(model, range(len(model.blocks)), Machine.around(device), wishes)
        _report(plan, device)
        host = None if plan.handoff is Handoff.NONE else _open_host(file, settings, resources)
        pipeline = resources.enter_context(closing(Pipeline([Stage(plan, device, host)])))
        return Runtime(file, model, device, plan, pipeline, resources.pop_all())


def _wishes(settings: Settings, device: Device, choice: DeviceChoice) -> Wishes:
    wishes = Wishes(**{name: getattr(settings, name) for name in vars(Wishes())})
    if device.info.is_host and (wishes.vram or wishes.expert_cache is not None):
        log.warning("%s has no memory of its own to budget or cache in.", device.info.label)
    if choice.budget is None:
        return wishes
    if device.info.is_host:
        return replace(wishes, ram=min(choice.budget, wishes.ram or choice.budget))
    return replace(wishes, vram=min(choice.budget, wishes.vram or choice.budget))


def _open_host(file: ModelFile, settings: Settings, resources: ExitStack) -> Host:
    options = replace(device_options(settings), settings={})
    cpu = resources.enter_context(open_device(DeviceChoice(HOST_BACKEND), options))
    policy = find_cache_policy(settings.cache_policy)
    profile = _profile_path(file, policy.name) if settings.cache_profile else None
    return Host(cpu, options.threads, policy.create, profile)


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
    log.info("Context %d, chunk %d, hand-off %s", plan.context, plan.chunk, plan.handoff)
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
