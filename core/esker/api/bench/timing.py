"""One round: a prompt and some decoding, on an engine that was just loaded."""

import time
from dataclasses import dataclass

import numpy as np

from ...engine.job import Job
from ...engine.sampling import Sampling
from ...errors import EskerError
from ...experts import ExpertCounts
from ...host.system import peak_memory
from ...host.times import Times
from ...placement.limits import bytes_per_token, prefill_limit
from ...state.sequences import pages_for
from ...tensor import WINDOW_ROWS
from ..figures import decode_limit_of
from ..runtime import Runtime
from . import facts
from .report import Phase, Report, Work

_WARM_UP_TOKENS = 64


@dataclass(frozen=True)
class Task:
    """Without `tokens`, the ids are random."""

    prompt: int
    warm: int
    decode: int
    tokens: list[int] | None = None
    synthetic: str | None = None

    @property
    def total(self) -> int:
        return self.prompt + self.warm + self.decode

    def check_fit(self, context: int) -> None:
        if self.total > context:
            raise EskerError(
                f"The run needs {self.total} tokens, but the context holds {context}."
                " Lower --prompt or --decode, or raise --context."
            )

    def ids(self, runtime: Runtime) -> list[int]:
        self.check_fit(runtime.plan.context)
        if self.tokens is None:
            rng = np.random.default_rng(0)
            return runtime.ids(rng.integers(runtime.model.vocabulary, size=self.total).tolist())
        if len(self.tokens) < self.total:
            raise EskerError(
                f"The run needs {self.total} tokens, and the file has {len(self.tokens)}. Add more."
            )
        return runtime.ids(self.tokens[: self.total])

    def work(self, runtime: Runtime) -> Work:
        digest = facts.digest(np.array(self.ids(runtime), "<i4").tobytes())
        return Work(prompt=self.prompt, warm=self.warm, decode=self.decode, digest=digest)


@dataclass(frozen=True)
class _Stretch:
    tokens: int
    step_seconds: list[float]
    times: Times
    experts: ExpertCounts


def time_round(runtime: Runtime, task: Task) -> Report:
    """Each step samples and returns to the host, and is then fed the next of the tokens."""
    tokens = task.ids(runtime)

    def submit(prompt: int, steps: int) -> Job:
        job = Job(tokens[:prompt], steps + 1, Sampling(temperature=0), script=tokens[prompt:])
        runtime.submit(job)
        return job

    as_a_chunk = max(_WARM_UP_TOKENS, runtime.pipeline.short_prompt_rows + 1)
    _run(runtime, submit(min(task.prompt, as_a_chunk), 1), task.total)  # also pages the file in
    job = submit(task.prompt, task.warm + task.decode)
    reading = _run(runtime, job, task.prompt)
    _run(runtime, job, task.prompt + task.warm)  # accepted drafts may carry it further
    if job.processed >= task.total:
        raise EskerError("The untimed steps' drafts left no token to time. Raise --decode.")
    decoding = _run(runtime, job, task.total)

    position = task.total - task.decode // 2
    prefill = _phase(reading, _prefill_limit(runtime, task.prompt))
    decode = _phase(decoding, decode_limit_of(runtime, position, decoding.experts))
    reads = [bytes_per_token(stage.window, position) for stage in runtime.plan.stages]
    in_use = {each.info.card: each.memory_in_use() for each in runtime.used}
    return Report(
        backend=runtime.backend,
        synthetic=task.synthetic,
        prefill_tps=prefill.tps,
        decode_tps=decode.tps,
        experts=decode.experts,
        machine=facts.machine_of(runtime),
        versions=facts.versions(),
        model=facts.model_of(runtime.file),
        settings=facts.settings_of(runtime),
        stages=facts.stages_of(runtime),
        work=task.work(runtime),
        prefill=prefill,
        decode=decode,
        bytes_per_token={kind: sum(each[kind] for each in reads) for kind in reads[0]},
        kv_bytes=pages_for(task.total)
        * sum(stage.state.page.nbytes for stage in runtime.plan.stages),
        peak_memory=peak_memory(),
        device_memory=sum(filter(None, in_use.values())) or None,
    )


def _run(runtime: Runtime, job: Job, until: int) -> _Stretch:
    first, times, experts = job.processed, job.times, job.experts
    moments = [time.perf_counter()]
    while job.processed < until and not job.finish_reason:
        runtime.advance()
        moments.append(time.perf_counter())
    if job.error:
        raise job.error
    times = (job.times - times).within(moments[-1] - moments[0])
    return _Stretch(job.processed - first, np.diff(moments).tolist(), times, job.experts - experts)


def _prefill_limit(runtime: Runtime, prompt: int) -> float | None:
    """A prompt that fits a window reads only the experts that it routes to."""
    limits = [
        prefill_limit(prompt, stage.window.expert_bytes, stage.budget, opened.bandwidths.link)
        for stage, opened in zip(runtime.plan.stages, runtime.used, strict=True)
        if opened.bandwidths and opened.bandwidths.link and prompt > WINDOW_ROWS
    ]
    return min(filter(None, limits), default=None)


def _phase(stretch: _Stretch, limit: float | None) -> Phase:
    tps = stretch.tokens / stretch.times.total
    return Phase(
        tps=tps,
        tps_by_round=[tps],
        step_seconds=np.percentile(stretch.step_seconds, [25, 50, 75]).tolist(),
        seconds=stretch.times,
        experts=stretch.experts,
        hit_rate=stretch.experts.hit_rate,
        limit_tps=limit,
        share_of_limit=tps / limit if limit else None,
    )
