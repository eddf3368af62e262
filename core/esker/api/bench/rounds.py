"""Repeats a benchmark. Each round loads the model afresh, so that its cache starts cold."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, closing, contextmanager
from dataclasses import replace
from typing import Any

from ...errors import EskerError, MemoryBudgetError
from ...formats import progress_bars, synthetic
from ...host.settings import read_settings
from ..devices import check_devices, chosen_devices
from ..loading import open_runtime
from ..runtime import Runtime
from . import facts
from .comparison import slowed_phases
from .report import Phase, Report
from .timing import Task, time_round

_LONGEST_RUN = 1 << 24
_ROUNDS_TO_CONFIRM = 3
_PLACING = ("backend", "device", "split", "vram")
"""What a report's stages stand for."""

Options = Mapping[str, Any]


@contextmanager
def synthetic_model(
    name: str, keep: bool, task: Task, options: Options
) -> Iterator[tuple[str, Task]]:
    """The path of a build's file, and the task with tokens to feed it."""
    build = synthetic.find_build(name)
    settings = read_settings(**options)  # a mistake should not cost tens of gigabytes of writing
    check_devices(settings)
    task.check_fit(settings.context or _LONGEST_RUN)
    if task.tokens is None:
        task = replace(task, tokens=synthetic.token_stream(build.vocabulary, task.total).tolist())
    with ExitStack() as stack:
        with progress_bars() as progress:
            path = stack.enter_context(synthetic.temporary_file(build, keep, progress))
        yield str(path), replace(task, synthetic=str(build))


def measure(model: str | None, task: Task, options: Options, rounds: int) -> Report:
    with closing(_open(model, options)) as runtime:
        reports = [time_round(runtime, task)]
    kept = options if _on_a_cluster(options) else _without(options, _PLACING)
    while len(reports) < rounds:
        reports.append(_round_like(reports[0], model, task, kept, holds_plan=True))
    return _joined(reports)


def repeat(old: Report, model: str | None, task: Task, options: Options, rounds: int) -> Report:
    """What looks slower gets more rounds, since other work on the machine only ever slows."""
    holds_plan = not _without(options, ("trace", "first_use_check"))
    reports = [_round_like(old, model, task, options, holds_plan)]
    while len(reports) < rounds or (
        len(reports) < _ROUNDS_TO_CONFIRM and slowed_phases(old, _joined(reports))
    ):
        reports.append(_round_like(old, model, task, options, holds_plan))
    return _joined(reports)


def options_like(old: Report, given: Options) -> dict[str, Any]:
    """The user's own come first."""
    options = facts.same_wishes(old)
    try:
        read_settings(**options)
    except EskerError as error:
        raise EskerError(f"The report's run cannot be set up again. {error}") from error
    if _on_a_cluster(given):  # where devices cannot be named
        options |= {"device": None, "vram": old.settings.get("vram")}
    elif {"backend", "device"} & given.keys() and _backend_of(given) != old.backend:
        options |= {"device": None, "split": None, "option": None}
    elif "device" in given:
        options["split"] = None
    elif "vram" in given:
        options["device"] = [stage.device for stage in old.stages]
    return options | dict(given)


def _without(options: Options, names: Sequence[str]) -> Options:
    return {name: value for name, value in options.items() if name not in names}


def _on_a_cluster(options: Options) -> bool:
    return bool(read_settings(**options).ray)


def _backend_of(options: Options) -> str:
    choices = chosen_devices(read_settings(**options))
    return "+".join(dict.fromkeys(choice.backend for choice in choices))


def _open(model: str | None, options: Options) -> Runtime:
    """A step's token is fed to it afterwards, so there is nothing to draft unless that is asked."""
    return open_runtime(model, **{"draft": "none", **options}, cache_profile=False)


def _round_like(
    old: Report, model: str | None, task: Task, given: Options, holds_plan: bool
) -> Report:
    options = options_like(old, given)
    with closing(_open(model, options)) as runtime:
        _check_model(old, runtime)
        as_before = facts.are_alike(facts.stages_of(runtime), old.stages)
        if as_before or not holds_plan:
            return _checked_round(old, runtime, task)
    try:
        runtime = _open(model, options | facts.same_choices(old.stages))
    except MemoryBudgetError:  # as when the scratch has grown; the comparison lists what differs
        runtime = _open(model, options)
    with closing(runtime):
        return _checked_round(old, runtime, task)


def _check_model(old: Report, runtime: Runtime) -> None:
    if facts.model_of(runtime.file).digest != old.model.digest:
        raise EskerError(
            f"The report is of another model ({old.model.architecture[:40]}, with"
            f" {old.model.parameters:,} parameters) or another quantisation. Give that one."
        )


def _checked_round(old: Report, runtime: Runtime, task: Task) -> Report:
    if task.work(runtime) != old.work:
        raise EskerError("The report is of other tokens. Give --tokens just as its run had it.")
    return time_round(runtime, task)


def _joined(reports: Sequence[Report]) -> Report:
    prefill = _middle([report.prefill for report in reports])
    decode = _middle([report.decode for report in reports])
    figures = {"prefill_tps": prefill.tps, "decode_tps": decode.tps, "experts": decode.experts}
    return reports[0].model_copy(update={"prefill": prefill, "decode": decode, **figures})


def _middle(rounds: Sequence[Phase]) -> Phase:
    middle = sorted(rounds, key=lambda phase: phase.tps)[(len(rounds) - 1) // 2]
    return middle.model_copy(update={"tps_by_round": [phase.tps for phase in rounds]})
