import math

import numpy as np

from esker.engine.job import Job
from esker.engine.sampling import Sampling
from esker.errors import EskerError
from esker_conformance.tiny import VOCABULARY, some_tokens
from tests.engine.traffic import finish, job, serving
from tests.formats.samples import one_line_error


class Counting:
    """Allows only the token after the last, and fails as told."""

    def __init__(self, last, fails=None):
        self.last, self.fails = last, fails

    def allowed(self):
        if self.last == 63 and self.fails == "allowed":
            raise EskerError("The grammar is too hard.")
        nothing = self.last == 63 and self.fails == "nothing"
        bits = np.arange(96) == (-1 if nothing else self.last + 1)
        return np.packbits(bits, bitorder="little").view(np.uint32)

    def accept(self, token):
        if token == 64 and self.fails == "accept":
            raise EskerError("The grammar is too hard.")
        self.last = token


def test_a_guide_binds_its_own_job_alone():
    with serving("attention") as runtime:
        free = finish(runtime, job(some_tokens(1, 9)))
        guides = Counting(60), *(Counting(60, way) for way in ("allowed", "accept", "nothing"))
        for guide in guides:
            guided, beside = finish(runtime, job([1, 2], guide=guide), job(some_tokens(1, 9)))
            assert beside.logprobs == free.logprobs
            assert guided.reply == list(range(61, 64 if guide.fails else 67))
            assert ("grammar" in str(guided.error)) == bool(guide.fails)


def test_logprobs_are_those_of_the_logits():
    with serving("attention") as runtime:
        made = finish(runtime, job(some_tokens(1, 9), guide=Counting(60)))
        blocks = []
        runtime.read_logits(made.tokens[:-1], 6, 1, blocks.append)
    logits = np.concatenate(blocks).astype(np.float64)
    expected = logits - np.log(np.exp(logits).sum(axis=1, keepdims=True))
    for row, token, given in zip(expected, made.reply, made.logprobs, strict=True):
        assert math.isclose(given.logprob, row[token], abs_tol=1e-5)
        best = np.argsort(-row)[:3]
        np.testing.assert_allclose(given.likeliest, np.c_[best, row[best]], atol=1e-5)


def test_biases_add_to_penalties():
    def reply(**sampling):
        return finish(runtime, Job([1, 2], 4, Sampling(temperature=0, **sampling))).reply

    with serving("attention") as runtime:
        assert reply(logit_bias={7: 100}) == [7] * 4
        assert reply(logit_bias={7: 250, 8: 200}, frequency_penalty=100) == [7, 8, 7, 8]
        assert (first := reply()[0]) not in reply(logit_bias={first: -math.inf})
        with one_line_error("logit_bias", str(VOCABULARY)):
            reply(logit_bias={VOCABULARY: 1})
    for wrong in ({-1: 0}, {"7": 1}, {7: math.nan}, [7], dict.fromkeys(range(2000), 1)):
        with one_line_error("logit_bias"):
            Sampling(logit_bias=wrong)
