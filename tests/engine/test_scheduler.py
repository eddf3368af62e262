from contextlib import closing, contextmanager
from dataclasses import replace

import numpy as np
import pytest

from esker.engine.job import Job
from esker.engine.sampling import Sampling
from esker.errors import DeviceError
from esker_conformance.tiny import some_tokens
from tests.api.rig import card_backend, endless_file, start
from tests.formats.samples import one_line_error


@contextmanager
def running(file=None, **options):
    """Also keeps every batch in `batches`."""
    with closing(start(file, **options)) as runtime:
        step, runtime.batches = runtime.pipeline.step, []
        runtime.pipeline.step = lambda batch: runtime.batches.append(batch) or step(batch)
        yield runtime


def job(seed, prompt, reply, **fields):
    return Job(some_tokens(seed, prompt), reply, Sampling(seed=seed), **fields)


def finish(runtime, *jobs):
    for each in jobs:
        runtime.submit(each)
    for _ in range(2000):
        runtime.advance()
        if runtime.scheduler.idle:
            assert runtime.pipeline.stages[0].sequences.page_bytes_in_use == 0
            return [each.reply for each in jobs]
    pytest.fail("the jobs never ended")


def test_jobs_share_windows_and_match_their_solo_runs():
    def jobs():
        return [job(1, 5, 30), job(2, 130, 9), job(3, 50, 20), job(4, 1, 4)]

    with running(parallel=3, chunk=50) as runtime:
        solo = [finish(runtime, each)[0] for each in jobs()]
        runtime.batches.clear()
        together = jobs()
        assert finish(runtime, *together) == solo
    assert [len(reply) for reply in solo] == [30, 9, 20, 4]
    assert max(len(batch.spans) for batch in runtime.batches) == 3
    spans = [span for batch in runtime.batches for span in batch.spans]
    longest = next(span.sequence for span in spans if span.end == 130)
    spans = [span for span in spans if span.sequence == longest]
    assert [(s.start, s.end) for s in spans[:4]] == [(0, 50), (50, 100), (100, 130), (130, 131)]


def test_a_long_prompt_does_not_hold_up_a_reply():
    with running(parallel=2, chunk=40) as runtime:
        talking, reading = job(1, 3, 100), job(2, 400, 1)
        runtime.submit(talking)
        runtime.submit(reading)
        for _ in range(6):
            runtime.advance()
    assert (len(talking.reply), reading.processed) == (6, 240)


@pytest.mark.parametrize("options", [{}, {"backend": "card", "expert_cache": "30%"}])
def test_jobs_that_outgrow_the_context_together_take_turns(options):
    def jobs():
        return [job(seed, 35, 1000) for seed in range(4)]

    with card_backend(), running(parallel=4, context=150, **options) as runtime:
        solo = [finish(runtime, each)[0] for each in jobs()]
        runtime.batches.clear()
        assert finish(runtime, *jobs()) == solo
    assert [len(reply) for reply in solo] == [116] * 4
    assert max(len(batch.spans) for batch in runtime.batches) >= 3
    assert sum(batch.rows for batch in runtime.batches) == 4 * 150  # nothing is read twice


def test_cancelled_jobs_stop_within_a_round():
    with running(parallel=2, chunk=40) as runtime:
        jobs = talking, reading, queued, kept = [job(n, p, 9) for n, p in enumerate([3, 400, 3, 3])]
        for each in jobs:
            runtime.submit(each)
        runtime.advance()
        runtime.advance()
        talking.cancelled = reading.cancelled = queued.cancelled = True
        finish(runtime)
    assert [each.finish_reason for each in jobs] == ["cancelled"] * 3 + ["length"]
    assert (len(talking.reply), reading.processed, queued.processed) == (2, 80, 0)
    assert len(kept.reply) == 9


def test_a_reply_ends_at_an_end_token_or_the_context():
    with running(context=65) as runtime:
        ended = job(1, 4, 9, end_tokens={7}, script=[5, 6, 7, 8])
        full, nearly = job(2, 65, 9), job(3, 63, 9)
        assert [len(reply) for reply in finish(runtime, ended, full, nearly)] == [3, 1, 3]
        assert [each.finish_reason for each in (ended, full)] == ["stop", "length"]
        with one_line_error("66 tokens", "holds 65", "--context"):
            runtime.submit(job(4, 66, 1))


def test_nan_fails_only_the_job_that_met_it():
    embedding = endless_file().weights["token_embd.weight"]
    data = embedding.data.copy()
    data[447].view(np.float32)[:] = np.nan
    file = endless_file(weights={embedding.name: replace(embedding, data=data)})

    def healthy():
        return job(1, 10, 12)

    with running(file, parallel=3, chunk=40) as runtime:
        [expected] = finish(runtime, healthy())
        in_reply = job(2, 10, 12, script=[1, 2, 447])
        in_prompt = Job([447, *some_tokens(3, 100)], 5, Sampling())
        assert finish(runtime, healthy(), in_reply, in_prompt) == [expected, [1, 2, 447], []]
        assert "not a number at position 12" in str(in_reply.error)
        assert in_prompt.finish_reason == "error"
        assert finish(runtime, healthy(), healthy()) == [expected] * 2  # on the same pages
        with one_line_error("not a number at position 2"):
            runtime.read_logits([1, 2, 447, 3], None, None, lambda block: None)


@pytest.mark.parametrize("failure", [DeviceError("The card fell off."), KeyboardInterrupt()])
def test_a_failed_step_fails_every_job_with_an_ordinary_error(failure):
    def fail():
        raise failure

    with running(parallel=2) as runtime:
        jobs = [job(1, 3, 9), job(2, 3, 9)]
        for each in jobs:
            runtime.submit(each)
            runtime.advance()
        with pytest.MonkeyPatch.context() as patch, pytest.raises(type(failure)):
            patch.setattr(runtime.used[0].device, "record", fail)
            runtime.advance()
        assert [type(each.error) for each in jobs] == [DeviceError] * 2
        with one_line_error("Load the model again", kind=DeviceError):
            finish(runtime, job(3, 3, 1))
