import signal
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import esker
from esker.errors import DeviceError
from esker_conformance.tiny import some_tokens
from tests.api.rig import card_backend, model_file, open_engine, save, start
from tests.formats.samples import one_line_error

HELLO = [{"role": "user", "content": "héllo 🙂"}]


def test_a_streamed_reply_equals_the_whole_one(tmp_path):
    with esker.load(save(model_file(), tmp_path / "tiny.gguf"), backend="cpu", threads=1) as engine:
        whole = engine.chat(HELLO, max_tokens=30, seed=1)
        streamed = engine.chat(HELLO, max_tokens=30, seed=1, stream=True)
        assert (streamed.text, streamed.finish_reason) == ("", None)
        pieces = list(streamed)
    assert len(pieces) > 1
    assert "".join(pieces) == streamed.text == whole.text
    assert (streamed.tokens, streamed.finish_reason) == (whole.tokens, whole.finish_reason)
    assert whole.prefill_tps > 0 < whole.decode_tps


def test_a_reply_that_is_left_or_dropped_costs_no_more():
    runtime = start(model_file())
    with esker.Engine(runtime) as engine:
        left = engine.chat(HELLO, stream=True, seed=1)
        for _ in left:
            break
        made = left.tokens
        engine.chat(HELLO, stream=True)
        before = runtime.pipeline.counts()
        reply = engine.complete([1, 2], max_tokens=2)
        assert runtime.pipeline.counts() - before == reply.experts
    assert (left.finish_reason, left.tokens) == ("cancelled", made)


def test_threads_get_their_solo_replies():
    def ask(seed):
        if seed % 4 == 3:
            return engine.logits(some_tokens(seed, 40)).tobytes()
        return engine.complete(some_tokens(seed, 10 * seed + 1), max_tokens=25, seed=seed).tokens

    with open_engine(parallel=3, context=130) as engine, ThreadPoolExecutor(6) as threads:
        solo = [ask(seed) for seed in range(9)]
        assert list(threads.map(ask, range(9), timeout=60)) == solo


def test_a_busy_thread_does_not_keep_others_out():
    with open_engine(parallel=2) as engine, ThreadPoolExecutor(1) as threads:
        long = engine.complete([1], stream=True)
        done = threads.submit(list, long)
        while not long.tokens and not done.done():
            time.sleep(0.001)
        assert len(engine.complete([2], max_tokens=3).tokens) == 3
        assert long.finish_reason is None
        engine.close()
        with one_line_error("closed"):
            done.result(timeout=60)


def test_a_closed_engine_says_so():
    with open_engine() as engine:
        pending = engine.complete([1], stream=True)
    engine.close()
    for use in (lambda: engine.complete([1]), lambda: engine.logits([1]), lambda: list(pending)):
        with one_line_error("closed", "Load the model again"):
            use()


def test_a_forgotten_engine_gives_its_memory_back_after_its_last_reply():
    with card_backend() as opened:
        reply = open_engine(backend="card").complete([1], max_tokens=3, stream=True)
    assert opened.card.allocated
    list(reply)
    assert len(reply.tokens) == 3
    del reply
    assert opened.card.allocated == opened.card.pinned == 0


def during_a_step(runtime, action):
    record = runtime.used[0].device.record

    def once(*queue):
        runtime.used[0].device.record = record
        action()
        return record(*queue)

    runtime.used[0].device.record = once


@pytest.fixture
def ctrl_c():
    usual = signal.signal(signal.SIGINT, signal.default_int_handler)
    yield lambda: signal.raise_signal(signal.SIGINT)
    assert signal.signal(signal.SIGINT, usual) is signal.default_int_handler


@pytest.mark.parametrize("method", ["complete", "logits"])
def test_ctrl_c_stops_the_call_and_spares_the_engine(ctrl_c, method):
    runtime = start()
    with esker.Engine(runtime) as engine:
        expected = engine.complete([1, 2], max_tokens=5, seed=1).tokens
        during_a_step(runtime, ctrl_c)
        with pytest.raises(KeyboardInterrupt):
            getattr(engine, method)([1, 2, 3])
        assert engine.complete([1, 2], max_tokens=5, seed=1).tokens == expected


def test_a_second_ctrl_c_does_not_wait_for_the_step(ctrl_c):
    runtime, waited = start(), threading.Event()
    with esker.Engine(runtime) as engine:
        during_a_step(runtime, lambda: (ctrl_c(), ctrl_c(), waited.set()))
        with pytest.raises(KeyboardInterrupt):
            engine.complete([1])
        assert not waited.is_set()
        with one_line_error("Load the model again", kind=DeviceError):
            engine.complete([1])


def test_closing_from_inside_a_step_is_refused():
    def close():
        with one_line_error("middle of a step"):
            engine.close()

    runtime = start()
    with esker.Engine(runtime) as engine:
        during_a_step(runtime, close)
        assert len(engine.complete([1], max_tokens=2).tokens) == 2


def test_mistakes_in_a_call_get_one_line():
    with open_engine(model_file(), context=64) as engine:
        for phrase, call in [
            ("empty", lambda: engine.complete([])),
            ("empty", lambda: engine.logits("")),
            ("has 448", lambda: engine.complete([1, 448])),
            ("from -1", lambda: engine.logits([-1])),
            ("neither text nor", lambda: engine.complete(b"bytes")),
            ("neither text nor", lambda: engine.complete([1.0])),
            ("neither text nor", lambda: engine.complete(HELLO)),
            ("neither text nor", lambda: engine.complete(None)),
            ("must be a list", lambda: engine.chat("hello")),
            ("max_tokens is 0", lambda: engine.chat(HELLO, max_tokens=0)),
            ("max_tokens is '5'", lambda: engine.chat(HELLO, max_tokens="5")),
            ("last is 1.5", lambda: engine.logits([1], last=1.5)),
            ("chunk is 0", lambda: engine.logits([1], chunk=0)),
            ("'temp' is no sampling option", lambda: engine.chat(HELLO, temp=1)),
            ("65 tokens", lambda: engine.logits([1] * 65)),
        ]:
            with one_line_error(phrase):
                call()
        assert engine.complete(np.array([1, 2]), max_tokens=np.int64(1)).prompt_tokens == 2


@pytest.mark.parametrize("kind", ["none", "no_vocab", "llama"])
def test_token_ids_work_whatever_the_tokenizer(kind):
    with open_engine(model_file({"tokenizer.ggml.model": kind})) as engine:
        with one_line_error("Give token ids"):
            engine.complete("text")
        reply = engine.complete([1, 2], max_tokens=3)
    assert (len(reply.tokens), reply.text) == (3, "")


def test_the_last_logits_are_those_of_the_whole():
    tokens = some_tokens(1, 150)
    with open_engine(chunk=64) as engine:
        whole = engine.logits(tokens)
        for last in (1, 33, 100, 150, 999):
            np.testing.assert_array_equal(engine.logits(tokens, last=last), whole[-last:])
