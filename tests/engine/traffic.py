"""Runs jobs through a serving runtime over the tiny models."""

from contextlib import closing, contextmanager

import pytest

from esker.api.loading import start_runtime
from esker.engine.job import Job
from esker.engine.sampling import Sampling
from esker.host.settings import read_settings
from esker_conformance.tiny import transformer_file
from esker_conformance.tiny_flash import flash_file

FILES = {"attention": transformer_file, "recurrent": flash_file}


@contextmanager
def serving(kind="recurrent", file=None, **options):
    """Counts in `rows` all that its steps read."""
    usual = {"backend": "cpu", "threads": 1, "context": 640, "chunk": 128, "park_ram": "64MiB"}
    settings = read_settings(**usual | options)
    with closing(start_runtime(file or FILES[kind](), settings, serving=True)) as runtime:
        step, runtime.rows = runtime.pipeline.step, 0

        def counted(batch):
            runtime.rows += batch.rows
            return step(batch)

        runtime.pipeline.step = counted
        yield runtime


def job(prompt, reply=6, marks=(), **fields):
    return Job(list(prompt), reply, Sampling(temperature=0), marks=marks, top_logprobs=3, **fields)


def finish(runtime, *jobs):
    for each in jobs:
        runtime.submit(each)
    for _ in range(3000):
        runtime.advance()
        if runtime.scheduler.idle:
            return jobs[0] if len(jobs) == 1 else jobs
    pytest.fail("the jobs never ended")


def cold(kind, *jobs, **options):
    """The same requests, each on an engine that remembers nothing."""
    with serving(kind, parallel=1, park_ram=0, park_disk=0, **options) as runtime:
        again = []
        for each in jobs:
            twin = job(each.tokens[: each.prompt_length], each.max_tokens, each.marks)
            again.append(finish(runtime, twin))
            runtime.erase_slot(0)
    return again


def assert_as_if_cold(kind, *jobs, **options):
    for warm, twin in zip(jobs, cold(kind, *jobs, **options), strict=True):
        assert twin.cached == 0
        assert warm.error is None
        assert warm.reply == twin.reply[: len(warm.reply)]
        assert warm.logprobs == twin.logprobs[: len(warm.reply)]
