"""What `esker score` reports."""

import itertools
from dataclasses import asdict
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ..errors import EskerError
from .runtime import Runtime


def _log_softmax(logits: NDArray[np.floating[Any]]) -> NDArray[np.float64]:
    shifted: NDArray[np.float64] = logits.astype(np.float64) - logits.max()
    return shifted - float(np.log(np.exp(shifted).sum()))


def _divergence(saved: NDArray[Any], ours: NDArray[np.float64]) -> float:
    if not np.isfinite(saved).all():
        raise EskerError("The saved logits hold NaN or infinity. Give a file that --logits wrote.")
    theirs = _log_softmax(saved)
    return float((np.exp(theirs) * (theirs - ours)).sum())


def score(
    runtime: Runtime,
    text: str | list[int],
    last: int | None,
    against: NDArray[Any] | None,
    keep: bool,
) -> tuple[dict[str, Any], NDArray[np.float32] | None]:
    """Over the last `last` positions. `against` holds other logits for the same ones."""
    tokens = runtime.ids(text)
    shape = min(last or len(tokens), len(tokens)), runtime.model.vocabulary
    if against is not None and against.shape != shape:
        raise EskerError(
            f"The saved logits are {list(against.shape)}, and these {list(shape)}."
            " Use the same model, text and --last."
        )
    kept = np.empty(shape, np.float32) if keep else None
    following = tokens[len(tokens) - shape[0] + 1 :]
    losses: list[float] = []
    divergences: list[float] = []
    positions = itertools.count()

    def take(block: NDArray[np.float32]) -> None:
        for logits, at in zip(block, positions, strict=False):
            ours = _log_softmax(logits)
            if at < len(following):
                losses.append(-ours[following[at]])
            if against is not None:
                divergences.append(_divergence(against[at], ours))
            if kept is not None:
                kept[at] = logits

    runtime.read_logits(tokens, last, None, take)
    report = {
        "backend": runtime.backend,
        "tokens": len(tokens),
        "perplexity": float(np.exp(np.mean(losses))) if losses else None,
        "kl_divergence": float(np.mean(divergences)) if divergences else None,
        "experts": asdict(runtime.pipeline.counts()),
    }
    return report, kept
