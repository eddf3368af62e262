"""What `esker bench` and `esker score` report."""

import time
from dataclasses import asdict
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ..engine.sampling import Sampling
from ..engine.scheduler import Job
from ..errors import EskerError
from ..host.system import peak_memory
from ..state.sequences import pages_for
from ..tensor import PAGE_TOKENS, ops
from .engine import Engine

_WARM_UP_TOKENS = 64


def bench(
    engine: Engine, tokens: list[int] | None, prompt: int, warm: int, decode: int
) -> dict[str, Any]:
    """Each step samples and returns to the host, and is then fed the next of `tokens`."""
    total = prompt + warm + decode
    if tokens is None:
        tokens = np.random.default_rng(0).integers(engine._model.vocabulary, size=total).tolist()
    if len(tokens) < total:
        raise EskerError(f"The run needs {total} tokens, and the file has {len(tokens)}. Add more.")
    tokens = engine._ids(tokens[:total])
    engine._scheduler.check_length(total)

    def run(job: Job, until: int) -> float:
        started = time.perf_counter()
        while job.processed < until and not job.finish_reason:
            engine._advance()
        if job.error:
            raise job.error
        return time.perf_counter() - started

    def submit(prompt: int, steps: int) -> Job:
        job = Job(tokens[:prompt], steps + 1, Sampling(temperature=0), script=tokens[prompt:])
        engine._scheduler.submit(job)
        return job

    run(submit(min(prompt, _WARM_UP_TOKENS), 1), total)  # pages the file in
    job = submit(prompt, warm + decode)
    prefill_seconds = run(job, prompt)
    run(job, prompt + warm)
    before = job.experts
    decode_seconds = run(job, total)
    return {
        "backend": engine.backend,
        "device": engine._device.info.name,
        "driver": engine._device.info.driver,
        "prefill_tps": prompt / prefill_seconds,
        "decode_tps": decode / decode_seconds,
        "experts": asdict(job.experts - before),
        "peak_memory": peak_memory(),
        "device_memory": engine._device.memory_in_use(),
        "planned_bytes": dict(engine._plan.bytes),
        "kv_bytes": pages_for(total) * engine._plan.state.page.nbytes,
        "bytes_per_token": _bytes_per_token(engine, total - decode // 2),
    }


def _bytes_per_token(engine: Engine, position: int) -> dict[str, int]:
    program = engine._plan.window
    dense = program.only(lambda op: not isinstance(op, ops.Embed)).weights
    return {
        "dense": sum(weight.nbytes for weight in dense),
        "experts": sum(bank.top_k * bank.record_bytes for bank in program.banks),
        "kv": position * engine._plan.state.page.nbytes // PAGE_TOKENS,
    }


def _log_softmax(logits: NDArray[np.floating[Any]]) -> NDArray[np.float64]:
    shifted = logits.astype(np.float64) - logits.max()
    return shifted - np.log(np.exp(shifted).sum())  # type: ignore[no-any-return]


def score(
    engine: Engine,
    text: str | list[int],
    last: int | None,
    against: NDArray[Any] | None,
    keep: bool,
) -> tuple[dict[str, Any], NDArray[np.float32] | None]:
    """Over the last `last` positions. `against` holds other logits for the same ones."""
    tokens = engine._ids(text)
    shape = min(last or len(tokens), len(tokens)), engine._model.vocabulary
    if against is not None and against.shape != shape:
        raise EskerError(
            f"The saved logits are {list(against.shape)}, and these {list(shape)}."
            " Use the same model, text and --last."
        )
    kept = np.empty(shape, np.float32) if keep else None
    following = tokens[len(tokens) - shape[0] + 1 :]
    losses, divergences = [], []
    rows = (row for block in engine._logit_blocks(tokens, last, None) for row in block)
    for at, logits in enumerate(rows):
        ours = _log_softmax(logits)
        if at < len(following):
            losses.append(-ours[following[at]])
        if against is not None:
            theirs = _log_softmax(against[at])
            divergences.append((np.exp(theirs) * (theirs - ours)).sum())
        if kept is not None:
            kept[at] = logits
    report = {
        "backend": engine.backend,
        "tokens": len(tokens),
        "perplexity": float(np.exp(np.mean(losses))) if losses else None,
        "kl_divergence": float(np.mean(divergences)) if divergences else None,
        "experts": asdict(engine._pipeline.counts()),
    }
    return report, kept
