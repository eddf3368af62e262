"""One timed run of either engine, on the same file, tokens and limits."""

import json
import os
import shlex
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from typing import Any

from esker.experts import ExpertCounts

from .ballast import drop_cached_pages
from .card import Card, VramGauge
from .children import BenchmarkError, PeerProcess, esker_command, run
from .workloads import GIB, MIB, PeerSetting, Steps, Workload

PROBE_CACHE_MIB = 1024
"""Holds a token's experts. With less, llama.cpp leaves the layers of a rare type uncached."""
LEAST_CACHE_MIB = 256
FIT_MARGIN_MIB = 16
FIT_ATTEMPTS = 3


@dataclass(frozen=True)
class Job:
    workload: Workload
    model: Path
    tokens: Path
    card: Card | None
    deadline: float


@dataclass(frozen=True)
class Run:
    engine: str
    setting: str
    steps: Steps
    prefill_tps: float
    decode_tps: float
    peak_memory: int
    peak_vram: int
    vram_counted: str
    over_budget: bool
    hit_rate: float | None
    details: dict[str, Any] = field(default_factory=dict)

    def __str__(self) -> str:
        text = f"{self.engine:9} {self.setting:42} prefill {self.prefill_tps:8.1f}"
        text += f"  decode {self.decode_tps:6.1f}" if self.steps.decode else " " * 15
        text += f"  RAM {self.peak_memory / GIB:5.2f} GiB"
        text += f"  VRAM {self.peak_vram / MIB:.0f} MiB" if self.peak_vram else ""
        text += f"  hits {self.hit_rate:.0%}" if self.hit_rate and self.steps.decode else ""
        return text + ("  OVER BUDGET" if self.over_budget else "")


def _record(
    job: Job, engine: str, setting: str, steps: Steps, gauge: VramGauge, reply: dict[str, Any]
) -> Run:
    if job.card and not gauge.peak:
        raise BenchmarkError(f"the driver saw {engine} use no VRAM on {job.card.name}")
    return Run(
        engine,
        setting,
        steps,
        prefill_tps=reply.pop("prefill_tps"),
        decode_tps=reply.pop("decode_tps"),
        peak_memory=reply.pop("peak_memory"),
        peak_vram=gauge.peak,
        vram_counted=gauge.counted,
        over_budget=job.workload.vram is not None and gauge.peak > job.workload.vram,
        hit_rate=reply.pop("hit_rate"),
        details=reply,
    )


class Esker:
    """A new process for each run, with esker's defaults but for `flags`."""

    def __init__(self, job: Job, flags: str = "") -> None:
        self._job, self._flags = job, flags

    def run(self) -> Run:
        job, workload = self._job, self._job.workload
        steps = workload.steps
        command = esker_command("bench", job.model, "--tokens", job.tokens, "--json")
        command += ["--prompt", steps.prompt, "--warm", steps.warm, "--decode", steps.decode]
        command += ["--threads", workload.threads, "--context", workload.context]
        command += ["--backend", workload.backend, *shlex.split(self._flags)]
        if workload.vram is not None:
            command += ["--vram", f"{workload.vram // MIB}MiB"]
        if workload.ram is not None:
            command += ["--ram", f"{workload.ram // MIB}MiB"]
            drop_cached_pages(job.model)
        gauge = VramGauge(job.card)
        with gauge.watching():  # `bench` itself ignores saved expert profiles
            reply = json.loads(run(command, job.deadline, gauge.follow, ESKER_CONFIG=os.devnull))
        experts = ExpertCounts(**reply["experts"])
        reply["hit_rate"] = experts.hit_rate if job.card and experts.routings else None
        result = _record(job, "esker", self._flags or "defaults", steps, gauge, reply)
        print(result, flush=True)
        return result


class Peer:
    """llama.cpp with the model loaded once, and a new context for each run."""

    def __init__(self, job: Job, python: str) -> None:
        self._job = job
        self._python = python
        self._process: PeerProcess | None = None
        self._cache_mib: dict[int, int] = {}  # what fits the budget, by chunk
        self.runs: list[Run] = []
        self.routed_share = 1.0

    def _loaded(self) -> PeerProcess:
        if self._process is None:
            job = self._job
            self._gauge = VramGauge(job.card)
            self._process = PeerProcess(self._python, job.deadline)
            self._gauge.follow(self._process.pid)
            self.routed_share = self._process.ask(
                "load",
                path=str(job.model),
                on_card=job.workload.on_card,
                host_experts=job.workload.vram is not None,
            )["routed_share"]
        return self._process

    def close(self) -> None:
        """The next run loads the model again."""
        if self._process:
            self._process.close()
            self._process = None

    def tokenize(self, text: str) -> list[int]:
        return list(self._loaded().ask("tokenize", text=text)["tokens"])

    def run(self, setting: PeerSetting, steps: Steps) -> Run | None:
        """None if the setting does not fit the VRAM budget."""
        budget = self._job.workload.vram
        if budget is None or setting.cache is not None:
            result = self._report(self._time(setting, steps))
            return None if result.over_budget else result
        if setting.chunk not in self._cache_mib:
            one_chunk = Steps(min(setting.chunk, steps.prompt), warm=4, decode=0)
            probe = self._time(replace(setting, cache=PROBE_CACHE_MIB), one_chunk)
            self._cache_mib[setting.chunk] = _cache_that_fits(probe, budget)
        for _ in range(FIT_ATTEMPTS):
            cache = self._cache_mib[setting.chunk]
            result = self._report(self._time(replace(setting, cache=cache), steps))
            if not result.over_budget:
                return result
            if not cache:
                break
            self._cache_mib[setting.chunk] = _cache_that_fits(result, budget)
        return None

    def _time(self, setting: PeerSetting, steps: Steps) -> Run:
        job, is_cold = self._job, self._job.workload.ram is not None
        if is_cold:
            drop_cached_pages(job.model)
        process = self._loaded()
        with self._gauge.watching():
            reply = process.ask(
                "time",
                tokens=str(job.tokens),
                steps=asdict(steps),
                setting=str(setting),
                context=job.workload.context,
                threads=job.workload.threads,
            )
        reply |= process.ask("release")
        if is_cold:
            self.close()
        return _record(job, "llama.cpp", str(setting), steps, self._gauge, reply)

    def _report(self, result: Run) -> Run:
        print(result, flush=True)
        self.runs.append(result)
        return result


def _cache_that_fits(seen: Run, budget: int) -> int:
    """MiB. A prompt's buffers may leave too little for a cache, and the setting then has none."""
    cache = int(seen.details["cache"] + (budget - seen.peak_vram) / MIB) - FIT_MARGIN_MIB
    return cache if cache >= LEAST_CACHE_MIB else 0
