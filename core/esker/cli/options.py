"""Options that several commands share."""

import functools
import inspect
from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Any

import typer

Model = Annotated[
    str | None,
    typer.Argument(
        help="A GGUF file, a checkpoint folder, or org/repo or org/repo:QUANT on Hugging Face.",
        show_default="the configured one, else a small Granite",
    ),
]
Tokens = Annotated[Path | None, typer.Option(help="A file of little-endian int32 token ids.")]
Machine = Annotated[
    Path | None, typer.Option(metavar="FILE", help="Plan for the machine that it describes.")
]
Json = Annotated[bool, typer.Option("--json", help="Print the result as JSON.")]

Options = dict[str, Any]
_Group = dict[str, tuple[Any, str, str | None]]  # name -> type, help, placeholder

_ENGINE: _Group = {
    "backend": (str, "auto, cpu, or one that `esker devices` lists.", "NAME"),
    "device": (list[str], "A card and its budget. Repeat it to split.", "BACKEND:INDEX[=SIZE]"),
    "split": (str, "How many layers each --device gets, in order.", "N,N"),
    "helper": (str, "A second card that only holds and runs experts.", "BACKEND:INDEX[=SIZE]"),
    "ray": (str, "Split the model over the PCs of this Ray cluster.", "ADDRESS"),
    "ray_without_token": (bool, "Use a cluster that lets anyone run code on it.", None),
    "option": (list[str], "A setting of a backend, such as cpu.isa=avx2.", "NAME=VALUE"),
    "vram": (
        str,
        "All that esker may take of a card; auto follows what is free.",
        "SIZE|auto",
    ),
    "ram": (str, "The most RAM to fill with the model.", "SIZE"),
    "expert_cache": (str, "Device memory for experts, or their share.", "SIZE|PERCENT"),
    "cache_policy": (str, "How to choose the experts that stay on the card.", "NAME"),
    "threads": (int, "CPU threads. By default, one per physical core.", None),
    "context": (int, "Tokens of prompt and reply. By default, what memory affords.", None),
    "kv": (str, "How keys and values are kept. Default f16.", "f16|q8|k8v4"),
    "activations": (str, "int16 is more exact, and slower. Default int8.", "int8|int16"),
    "yarn": (float, "Stretch the model to this many times its trained context.", "FACTOR"),
    "indexer_budget": (int, "Positions that sparse attention keeps.", None),
    "control_vector": (list[str], "Steer the model with this GGUF file.", "FILE[:SCALE]"),
    "table_in_ram": (bool, "Load the n-gram table, rather than read it from disk.", None),
    "chunk": (int, "Tokens of a prompt to read at once.", None),
    "handoff": (str, "How a card hands experts to the CPU.", "auto|doorbells|segments"),
    "reproducible": (bool, "Run every expert on the card, for repeatable output.", None),
    "route_resident": (float, "Lossy: swap a missed expert for one this near in logit.", "MARGIN"),
    "route_resident_ranks": (str, "The ranks that may be swapped, from 0.", "LO-HI"),
    "draft": (str, "Guess tokens ahead and check them in one step.", "auto|none|lookup|mtp"),
    "draft_model": (str, "The file of an MTP head that the model's own lacks.", "MODEL"),
    "mmproj": (str, "The vision tower's file. auto looks beside the model.", "FILE|auto|none"),
    "vision_device": (str, "Where the vision tower runs. By default, the CPU.", "BACKEND:INDEX"),
    "image_tokens": (int, "A larger image is shrunk to this many tokens. Default 1024.", None),
    "first_use_check": (bool, "Check a card before its first use. On by default.", None),
    "on_cpu": (list[str], "Run this op on the CPU, such as Attention or 'MatMul Q4_K'.", "OP"),
    "kv_place": (str, "Where keys and values are kept.", "auto|device|host"),
    "trace": (str, "Write a timeline of every step, which Perfetto opens.", "FILE"),
}
_SAMPLING: _Group = {
    "temperature": (
        float,
        "0 takes the likeliest token. By default, as the model recommends.",
        None,
    ),
    "top_k": (int, "Keep this many tokens; 0 keeps all.", None),
    "top_p": (float, "Keep this much probability.", None),
    "min_p": (float, "Keep tokens at least this likely, relative to the best.", None),
    "repeat_penalty": (float, "Divides the logits of recent tokens.", None),
    "presence_penalty": (float, "Subtracted from the logits of recent tokens.", None),
    "frequency_penalty": (float, "Subtracted for each time that a token occurred.", None),
    "penalty_window": (int, "How many tokens are recent. Default 64.", None),
    "seed": (int, "The same seed gives the same draws.", None),
}
_SERVING: _Group = {
    "host": (str, "Default 127.0.0.1. Any address but loopback needs a key.", "ADDRESS"),
    "port": (int, "Default 8080; 0 takes a free one.", None),
    "api_key": (str, "What clients must send. ESKER_API_KEY keeps it out of ps.", "KEY"),
    "allow_host": (list[str], "A further name by which clients reach this server.", "NAME"),
    "allow_origin": (list[str], "A site whose pages may use this server.", "URL"),
    "fetch_images": (bool, "Fetch images from the URLs that clients send.", None),
    "parallel": (int, "Replies that run at once. By default, what memory affords.", None),
    "queue": (int, "Requests that one client may have waiting. Default 64.", None),
    "park_ram": (str, "RAM for conversations that have lost their slot.", "SIZE"),
    "park_disk": (str, "Disk space for them, where they outlast a restart.", "SIZE"),
    "idle_unload": (float, "Give all memory back after this long without a request.", "SECONDS"),
    "stall_timeout": (float, "Restart an engine that does nothing for this long.", "SECONDS"),
}
_GROUPS = {"serving": _SERVING, "options": _ENGINE, "sampling": _SAMPLING}


def with_shared_options(command: Callable[..., None]) -> Callable[..., None]:
    """A parameter named after a group becomes its flags, and gets the ones given."""
    own = inspect.signature(command).parameters
    groups = {name: group for name, group in _GROUPS.items() if name in own}
    flags = [
        inspect.Parameter(
            name,
            inspect.Parameter.KEYWORD_ONLY,
            default=None,
            annotation=Annotated[kind | None, typer.Option(help=text, metavar=placeholder)],
        )
        for group in groups.values()
        for name, (kind, text, placeholder) in group.items()
    ]

    @functools.wraps(command)
    def gathered(**arguments: Any) -> None:
        for parameter, group in groups.items():
            values = {name: arguments.pop(name) for name in group}
            arguments[parameter] = {k: v for k, v in values.items() if v not in (None, [])}
        command(**arguments)

    kept = [parameter for name, parameter in own.items() if name not in groups]
    gathered.__signature__ = inspect.Signature([*kept, *flags])  # type: ignore[attr-defined]
    gathered.__annotations__ = {p.name: p.annotation for p in (*kept, *flags)}
    return gathered
