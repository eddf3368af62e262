"""`esker bench` and `esker score`."""

import json
import sys
from contextlib import ExitStack, closing
from pathlib import Path
from typing import Annotated, BinaryIO

import typer

from ..errors import EskerError
from .options import Json, Model, Options

_Tokens = Annotated[Path | None, typer.Option(help="A file of little-endian int32 token ids.")]


def bench(
    model: Model = None,
    tokens: _Tokens = None,
    prompt: Annotated[int, typer.Option(min=1, help="Tokens of the prompt.")] = 512,
    warm: Annotated[int, typer.Option(min=0, help="Untimed steps after it.")] = 16,
    decode: Annotated[int, typer.Option(min=1, help="Timed steps.")] = 128,
    synthetic: Annotated[
        str | None,
        typer.Option(
            metavar="MODEL:BUILD",
            help="Random weights in a published model's shape, such as Qwen3.8-Flash-Next:Q2_0.",
        ),
    ] = None,
    keep: Annotated[bool, typer.Option("--keep", help="Keep the synthetic file.")] = False,
    as_json: Json = False,
    *,
    options: Options,
) -> None:
    """Measure the speed of a prompt and of decoding. Without --tokens, the ids are random."""
    from ..api import measure
    from ..api.loading import open_runtime
    from ..host.sizes import format_size
    from .inputs import read_tokens

    if synthetic is not None and model is not None:
        raise EskerError("--synthetic takes the place of a model. Give only one of them.")
    if keep and synthetic is None:
        raise EskerError("--keep is for a synthetic file. Add --synthetic, or drop it.")
    ids, build = read_tokens(tokens) if tokens else None, None
    with ExitStack() as stack:
        if synthetic is not None:
            making = measure.synthetic_model(synthetic, keep, prompt + warm + decode, options)
            build, model, stream = stack.enter_context(making)
            ids = stream if ids is None else ids
        runtime = stack.enter_context(closing(open_runtime(model, **options, cache_profile=False)))
        report = measure.bench(runtime, ids, prompt, warm, decode)
    report["synthetic"] = build
    if keep:
        print(f"The synthetic file is kept, until you delete it, at {model}", file=sys.stderr)
    if as_json:
        print(json.dumps(report))
        return
    routings = sum(report["experts"].values()) or 1
    roads = ", ".join(f"{count / routings:.1%} {road}" for road, count in report["experts"].items())
    per_token = sum(report["bytes_per_token"].values())
    if build:
        print(f"model    {build}, synthetic: random weights, with any n-gram table cut short")
    print(f"device   {report['backend']}: {report['device']} ({report['driver']})")
    print(f"prefill  {report['prefill_tps']:.1f} tokens/s")
    print(f"decode   {report['decode_tps']:.1f} tokens/s, {per_token / 1e9:.2f} GB read for each")
    print(f"experts  {roads}")
    print(f"memory   {format_size(report['peak_memory'])} of RAM at the peak")


def score(
    model: Model = None,
    text: Annotated[Path | None, typer.Option(help="A text file.")] = None,
    tokens: _Tokens = None,
    last: Annotated[int | None, typer.Option(min=1, help="Only the last N positions.")] = None,
    logits: Annotated[Path | None, typer.Option(help="Write their logits to this .npy.")] = None,
    against: Annotated[
        Path | None, typer.Option(help="Report the KL divergence from these saved logits.")
    ] = None,
    as_json: Json = False,
    *,
    options: Options,
) -> None:
    """Measure a text's perplexity, and save or compare its logits."""
    import numpy as np

    from ..api import measure
    from ..api.loading import open_runtime
    from .inputs import read_logits, read_text, read_tokens

    if text and not tokens:
        source: str | list[int] = read_text(text)
    elif tokens and not text:
        source = read_tokens(tokens)
    else:
        raise EskerError("There is nothing to score, or two things. Give --text or --tokens.")
    saved = read_logits(against) if against else None
    with ExitStack() as stack:
        out = _open_logits(logits, stack) if logits else None  # a bad path should not cost a run
        with closing(open_runtime(model, **options, cache_profile=False)) as runtime:
            report, kept = measure.score(runtime, source, last, saved, keep=out is not None)
        if out and kept is not None:
            np.save(out, kept)
    if as_json:
        print(json.dumps(report))
        return
    for name in ("tokens", "perplexity", "kl_divergence"):
        if report[name] is not None:
            print(f"{name.replace('_', ' '):14}{report[name]:.6g}")


def _open_logits(path: Path, stack: ExitStack) -> BinaryIO:
    from ..host import replacing

    try:
        if path.exists() and not (path.is_file() and path.suffix == ".npy"):
            raise EskerError(f"{path} exists, and is no .npy file. Give --logits another name.")
        return stack.enter_context(stack.enter_context(replacing(path)).open("wb"))
    except OSError as error:
        raise EskerError(f"{path}: {error.strerror}. Give --logits a writable place.") from error
