"""`esker serve`, whose replies follow a token stream, as the steps of `esker bench` do.

Left to itself, a model with random weights repeats a few tokens, which flatters the expert cache
and the batch. Each step still samples. A request's seed says where in the stream its reply starts.
"""

import os
from dataclasses import dataclass

import numpy as np

from esker.api.prompting import Prompter
from esker.chat.order import Order
from esker.chat.parser import ReplyParser
from esker.chat.request import Request
from esker.cli import main
from esker.engine.job import Job
from esker.formats import Tokenizer

STREAM_VARIABLE = "BENCHMARK_TOKENS"


@dataclass(frozen=True, kw_only=True)
class ScriptedOrder(Order):
    script: list[int]

    def job(self, tokenizer: Tokenizer | None) -> Job:
        job = super().job(tokenizer)
        job.script = self.script
        return job


def launch() -> None:
    stream, prepare = np.fromfile(os.environ[STREAM_VARIABLE], "<i4"), Prompter.prepare

    def scripted(prompter: Prompter, request: Request, context: int) -> tuple[Order, ReplyParser]:
        order, parser = prepare(prompter, request, context)
        script = stream[request.sampling["seed"] :][: order.max_tokens].tolist()
        return ScriptedOrder(**vars(order), script=script), parser

    Prompter.prepare = scripted  # type: ignore[method-assign, assignment]
    main()
