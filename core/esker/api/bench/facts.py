"""What a report says of the machine, the model and the plan, and how a run is set up again."""

import hashlib
import math
import platform
from collections import Counter
from collections.abc import Sequence
from importlib import metadata
from typing import Any

import psutil

from ...formats import ModelFile
from ...host.system import processor_name, usable_cores
from ...placement.plan import StagePlan
from ..devices import HOST_BACKEND, device_options
from ..runtime import Runtime
from .report import Machine, Model, Report, Stage

_SETTINGS = (
    *("option", "vram", "ram", "expert_cache", "cache_policy", "threads", "context", "kv", "yarn"),
    *("indexer_budget", "table_in_ram", "chunk", "parallel", "handoff", "reproducible", "on_cpu"),
    *("kv_place", "helper", "route_resident", "route_resident_ranks", "draft", "activations"),
)
"""Those that bear on speed. No other is written to a report, or taken from one."""


def digest(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()[:16]


def versions() -> dict[str, str]:
    packages = {name: metadata.version(name) for name in ("esker", "numpy")}
    return packages | {"python": platform.python_version()}


def machine_of(runtime: Runtime) -> Machine:
    return Machine(
        system=f"{platform.system()} {platform.machine()}",
        processor=processor_name(),
        cores=usable_cores(),
        ram=psutil.virtual_memory().total,
        device=runtime.device_names,
        driver=" + ".join(each.info.driver for each in runtime.used),
        bandwidths=[each.bandwidths for each in runtime.used],
    )


def model_of(file: ModelFile) -> Model:
    weights = file.weights.values()
    by_type = Counter[str]()
    for weight in weights:
        by_type[weight.type.name] += weight.nbytes
    forms = sorted((weight.name, weight.type.name, [*map(int, weight.shape)]) for weight in weights)
    return Model(
        architecture=str(file.metadata.get("general.architecture")),
        parameters=sum(math.prod(weight.shape) for weight in weights),
        bytes_by_type=dict(by_type),
        digest=digest(repr(forms).encode()),
    )


def stages_of(runtime: Runtime) -> list[Stage]:
    return [_stage(plan) for plan in runtime.plan.stages]


def _stage(plan: StagePlan) -> Stage:
    return Stage(
        device=plan.device.rpartition("/")[2],  # without the address of another PC
        layers=len(plan.layers),
        budget=plan.budget,
        context=plan.context,
        chunk=plan.chunk,
        handoff=plan.handoff.value,
        cache_bytes=plan.slots.nbytes,
        pinned_expert_bytes=plan.pinned_expert_bytes,
        ops_on_cpu=list(plan.fallback.lacking) if plan.fallback else [],
        bytes=dict(plan.bytes),
    )


def settings_of(runtime: Runtime) -> dict[str, Any]:
    """In the form that the command line takes."""
    settings = {name: getattr(runtime.settings, name) for name in _SETTINGS}
    settings["threads"] = device_options(runtime.settings).threads
    settings["option"] = [
        f"{name}={value}"
        for name, value in runtime.settings.option.items()
        if "/" not in value and "\\" not in value  # a plugin's setting might be a path
    ]
    for name in ("vram", "ram", "expert_cache"):
        if isinstance(size := settings[name], int | float):
            settings[name] = f"{size * 100:.9f}%" if isinstance(size, float) else f"{size}B"
    return settings


def same_wishes(report: Report) -> dict[str, Any]:
    """The planner's inputs, with the budget that it found: they give the same plan again."""
    options = {name: value for name, value in report.settings.items() if name in _SETTINGS}
    stages = report.stages
    options["device"] = [
        stage.device + f"={stage.budget}B" * (not stage.device.startswith(f"{HOST_BACKEND}:"))
        for stage in stages
    ]
    return options | {"vram": None, "split": [stage.layers for stage in stages]}


def same_choices(stages: Sequence[Stage]) -> dict[str, Any]:
    """For a planner that would now choose otherwise."""
    options: dict[str, Any] = {"context": min(stage.context for stage in stages)}
    if len({stage.chunk for stage in stages}) == 1:  # the option would give every stage the same
        options["chunk"] = stages[0].chunk
    if len(stages) == 1 and stages[0].handoff != "none":
        options |= {"handoff": stages[0].handoff, "expert_cache": f"{stages[0].cache_bytes}B"}
    return options


def choices(stages: Sequence[Stage]) -> dict[str, Any]:
    """What makes two plans the same for a comparison."""
    dumps = [stage.model_dump(exclude={"budget", "bytes"}) for stage in stages]
    return dumps[0] if len(dumps) == 1 else {key: [each[key] for each in dumps] for key in dumps[0]}


def are_alike(now: Sequence[Stage], before: Sequence[Stage]) -> bool:
    """A driver's overhead varies a little from load to load, and the cache with it."""
    if len(now) != len(before):
        return False
    evened = [
        one.model_copy(update={"cache_bytes": other.cache_bytes})
        if math.isclose(one.cache_bytes, other.cache_bytes, rel_tol=0.01)
        else one
        for one, other in zip(now, before, strict=True)
    ]
    return choices(evened) == choices(before)
