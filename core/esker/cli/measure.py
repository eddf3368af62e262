"""`esker score`."""

import json
from contextlib import ExitStack, closing
from pathlib import Path
from typing import Annotated, BinaryIO

import typer

from ..errors import EskerError
from .options import Json, Model, Options, Tokens


def score(
    model: Model = None,
    text: Annotated[Path | None, typer.Option(help="A text file.")] = None,
    tokens: Tokens = None,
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
