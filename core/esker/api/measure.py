"""What `esker bench` and `esker score` report."""

import itertools
import time
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from dataclasses import asdict
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ..engine.sampling import Sampling
from ..engine.scheduler import Job
from ..errors import EskerError
from ..formats import progress_bars, synthetic
from ..host.settings import read_settings
from ..host.system import peak_memory
from ..state.sequences import pages_for
from ..tensor import PAGE_TOKENS
from .devices import chosen_device, find_device
from .runtime import Runtime

_WARM_UP_TOKENS = 64
_LONGEST_RUN = 1 << 24


@contextmanager
def synthetic_model(
    name: str, keep: bool, tokens: int, options: Mapping[str, Any]
) -> Iterator[tuple[str, str, list[int]]]:
    """A build's full name, the path of its file, and that many tokens to feed it."""
    build = synthetic.find_build(name)
    settings = read_settings(**options)  # a mistake should not cost tens of gigabytes of writing
    if (choice := chosen_device(settings)).backend != "auto":
        find_device(choice)
    _check_fit(tokens, settings.context or _LONGEST_RUN)
    with ExitStack() as stack:
        with progress_bars() as progress:
            path = stack.enter_context(synthetic.temporary_file(build, keep, progress))
        yield str(build), str(path), synthetic.token_stream(build.vocabulary, tokens).tolist()


def _check_fit(tokens: int, context: int) -> None:
    if tokens > context:
        raise EskerError(
            f"The run needs {tokens} tokens, but the context holds {context}."
            " Lower --prompt or --decode, or raise --context."
        )


def bench(
    runtime: Runtime, tokens: list[int] | None, prompt: int, warm: int, decode: int
) -> dict[str, Any]:
    """Each step samples and returns to the host, and is then fed the next of `tokens`."""
    total = prompt + warm + decode
    _check_fit(total, runtime.plan.context)
    if tokens is None:
        tokens = np.random.default_rng(0).integers(runtime.model.vocabulary, size=total).tolist()
    if len(tokens) < total:
        raise EskerError(f"The run needs {total} tokens, and the file has {len(tokens)}. Add more.")
    tokens = runtime.ids(tokens[:total])

    def run(job: Job, until: int) -> float:
        started = time.perf_counter()
        while job.processed < until and not job.finish_reason:
            runtime.advance()
        if job.error:
            raise job.error
        return time.perf_counter() - started

    def submit(prompt: int, steps: int) -> Job:
        job = Job(tokens[:prompt], steps + 1, Sampling(temperature=0), script=tokens[prompt:])
        runtime.submit(job)
        return job

    run(submit(min(prompt, _WARM_UP_TOKENS), 1), total)  # pages the file in
    job = submit(prompt, warm + decode)
    prefill_seconds = run(job, prompt)
    run(job, prompt + warm)
    before = job.experts
    decode_seconds = run(job, total)
    return {
        "backend": runtime.device.info.backend,
        "device": runtime.device.info.name,
        "driver": runtime.device.info.driver,
        "prefill_tps": prompt / prefill_seconds,
        "decode_tps": decode / decode_seconds,
        "experts": asdict(job.experts - before),
        "peak_memory": peak_memory(),
        "device_memory": runtime.device.memory_in_use(),
        "planned_bytes": dict(runtime.plan.bytes),
        "kv_bytes": pages_for(total) * runtime.plan.state.page.nbytes,
        "bytes_per_token": _bytes_per_token(runtime, total - decode // 2),
    }


def _bytes_per_token(runtime: Runtime, position: int) -> dict[str, int]:
    program = runtime.plan.window
    return {
        "dense": sum(weight.nbytes for weight in program.computed_weights),
        "experts": sum(bank.top_k * bank.record_bytes for bank in program.banks),
        "kv": position * runtime.plan.state.page.nbytes // PAGE_TOKENS,
    }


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
        "backend": runtime.device.info.backend,
        "tokens": len(tokens),
        "perplexity": float(np.exp(np.mean(losses))) if losses else None,
        "kl_divergence": float(np.mean(divergences)) if divergences else None,
        "experts": asdict(runtime.pipeline.counts()),
    }
    return report, kept
