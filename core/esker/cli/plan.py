"""`esker plan`."""

import json
from collections.abc import Iterator, Mapping
from typing import Annotated, Any

import typer

from ..errors import EskerError
from .options import Json, Machine, Model, Options

_WORTH_BUYING = 1.02
_PURPOSES = {
    "driver": "the driver",
    "weights": "dense weights",
    "scratch": "buffers for decoding",
    "tables": "tables",
    "experts": "experts",
    "draft_head": "the MTP head",
    "tower": "the vision tower, from the first image on",
}


def plan(
    model: Model = None,
    machine: Machine = None,
    synthetic: Annotated[
        str | None,
        typer.Option(
            metavar="MODEL:BUILD",
            help="A published model that is not downloaded, such as Qwen3.8-Flash-Next:Q2_0.",
        ),
    ] = None,
    as_json: Json = False,
    *,
    options: Options,
) -> None:
    """Show where everything would go, and the speed to expect."""
    from ..api.models import find_model
    from ..api.planning import plan_report
    from ..formats.progress import printable
    from ..formats.synthetic import find_build, header_of
    from ..host.settings import read_settings

    if synthetic is not None and model is not None:
        raise EskerError("--synthetic takes the place of a model. Give only one of them.")
    if machine and options.keys() & {"backend", "device", "helper"}:
        raise EskerError("--machine names the devices. Leave out --backend, --device and --helper.")
    settings = read_settings(**options)
    no_devices: dict[str, Any] = {"backend": "auto", "device": [], "split": [], "helper": None}
    here = settings.model_copy(update=no_devices)
    if synthetic is None:
        file = find_model(model, here if machine else settings)
    else:
        file = header_of(find_build(synthetic))
    report = plan_report(file, settings, machine)
    print(json.dumps(report) if as_json else "\n".join(map(printable, _lines(report))))


def _lines(report: Mapping[str, Any]) -> Iterator[str]:
    from ..host.sizes import format_size
    from ..placement.speed import LONG_PROMPT

    for stage in report["stages"]:
        yield from _stage_lines(stage)
        yield ""
    for label, reason in report["unused"].items():
        yield f"{label} gets no layers: {reason}."
    yield f"The context holds {report['context']} tokens, for {report['parallel']} at a time."
    on_cards = not all(stage["is_cpu"] for stage in report["stages"])
    hits = f", and {report['hit_rate']:.0%} of routings on a card" * on_cards
    is_reachable = report["context"] >= LONG_PROMPT
    length = f"At {LONG_PROMPT} tokens" if is_reachable else f"Rated as for {LONG_PROMPT} tokens"
    yield f"{length}, expect {_speeds(report)}{hits}."
    last: dict[str, Mapping[str, Any]] = {}
    for more in report["with_more"]:
        before = last.get(more["of"], report)
        if any(more[key] > _WORTH_BUYING * before[key] for key in ("prefill_tps", "decode_tps")):
            place = "RAM" if more["of"] == "RAM" else f"on {more['of']}"
            yield f"  With {format_size(more['bytes'])} more {place}: {_speeds(more)}."
            last[more["of"]] = more
    for place in dict.fromkeys(more["of"] for more in report["with_more"]):
        if place not in last:
            yield f"  More {'RAM' if place == 'RAM' else f'memory on {place}'} would buy no speed."


def _speeds(figures: Mapping[str, Any]) -> str:
    return f"{figures['decode_tps']:.0f} tokens/s, prompts at {figures['prefill_tps']:.0f}"


def _stage_lines(stage: Mapping[str, Any]) -> Iterator[str]:
    from ..host.sizes import format_size

    def row(nbytes: int, words: str, indent: int = 1) -> str:
        return f"{'  ' * indent}{format_size(nbytes):>9}  {words}"

    layers, experts = stage["layers"], stage["expert_bytes"]
    yield (
        f"{stage['device']} ({stage['name']}): layers {layers[0]} to {layers[-1]},"
        f" {format_size(stage['bytes'])} of {format_size(stage['budget'])}"
    )
    for purpose, nbytes in stage["memory"].items():
        if nbytes and purpose in _PURPOSES:
            is_process = purpose == "driver" and stage["is_cpu"]
            yield row(nbytes, "the process itself" if is_process else _PURPOSES[purpose])
    yield row(stage["memory"]["slabs"], "shared, as they need it, by")
    if cached := stage["cached_expert_bytes"]:
        yield row(cached, f"experts ({cached / experts:.0%} of them)", 3)
    yield row(stage["prompt_bytes"], f"a prompt, in chunks of {stage['chunk']}", 3)
    in_ram = ", but for its keys and values, which stay in RAM" * (stage["kv_place"] == "host")
    yield row(stage["state_bytes"], f"a full context{in_ram}", 3)
    if stage["handoff"] != "none":
        yield row(stage["pinned_expert_bytes"], f"of RAM for experts, with {stage['handoff']}")
    elif stage["is_cpu"] and "experts" not in stage["memory"]:
        yield row(experts, "of experts, in the file's pages")
    if helper := stage["helper"]:
        yield row(helper["memory"]["experts"], f"of {helper['device']} for more experts")
    if stage["disk_expert_bytes"]:
        yield row(stage["disk_expert_bytes"], "of experts stay on the disk")
