"""A loaded model."""

import atexit
import operator
import threading
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from functools import cached_property
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from ..chat.template import ChatTemplate
from ..device import Device
from ..engine.pipeline import Pipeline
from ..engine.sampling import Sampling
from ..engine.scheduler import Job, Scheduler
from ..engine.scoring import logit_blocks
from ..errors import EskerError
from ..formats import ModelFile, Tokenizer
from ..nn import Model
from ..placement.plan import StagePlan
from .reply import Reply


class Engine:
    """Made by `esker.load`. Threads may share it; `parallel` replies then run in one batch."""

    def __init__(
        self,
        file: ModelFile,
        model: Model,
        device: Device,
        plan: StagePlan,
        pipeline: Pipeline,
        resources: ExitStack,
    ) -> None:
        self._file, self._model, self._device, self._plan = file, model, device, plan
        self._pipeline, self._resources = pipeline, resources
        self._scheduler = Scheduler(pipeline, plan.context, plan.sequences)
        self._lock = threading.RLock()
        self._closed = False
        atexit.register(self.close)

    @property
    def backend(self) -> str:
        return self._device.info.backend

    @property
    def context(self) -> int:
        """The tokens that all running prompts and replies may hold together."""
        return self._plan.context

    def tokenize(self, text: str) -> list[int]:
        """The text of a control token stays text."""
        return self._tokenizer.encode(text, add_bos=True)

    def chat(
        self,
        messages: Sequence[Mapping[str, str]],
        *,
        max_tokens: int | None = None,
        stream: bool = False,
        **sampling: Any,
    ) -> Reply:
        """Answers messages of `role` and `content`. With `stream`, iterate over the reply.

        `sampling`: temperature, top_k, top_p, min_p, repeat_penalty, presence_penalty,
        frequency_penalty, penalty_window and seed.
        """
        prompt = self._template.encode(messages)
        return self.complete(prompt, max_tokens=max_tokens, stream=stream, **sampling)

    def complete(
        self,
        prompt: str | Sequence[int],
        *,
        max_tokens: int | None = None,
        stream: bool = False,
        **sampling: Any,
    ) -> Reply:
        """Continues text or token ids, with no chat template. The rest is as for `chat`."""
        if max_tokens is not None and max_tokens < 1:
            raise EskerError(f"max_tokens is {max_tokens}. Ask for at least 1.")
        if unknown := sampling.keys() - vars(Sampling()):
            known = ", ".join(vars(Sampling()))
            raise EskerError(f"{min(unknown)!r} is no sampling option. Choose from {known}.")
        has_text = self._file.text("tokenizer.ggml.model", "none") != "none"
        tokenizer = self._tokenizer if has_text else None
        end_tokens = tokenizer.end_tokens if tokenizer else ()
        job = Job(self._ids(prompt), max_tokens or self.context, Sampling(**sampling), end_tokens)
        with self._open():
            self._scheduler.submit(job)
        reply = Reply(job, self._advance, tokenizer)
        if not stream:
            for _ in reply:
                pass
        return reply

    def logits(
        self, tokens: str | Sequence[int], *, last: int | None = None, chunk: int | None = None
    ) -> NDArray[np.float32]:
        """[positions, vocabulary]: row i follows token i. `chunk` tokens are read at a time."""
        return np.concatenate(list(self._logit_blocks(self._ids(tokens), last, chunk)))

    def close(self) -> None:
        with self._lock:
            self._closed = True
            atexit.unregister(self.close)
            self._resources.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    @cached_property
    def _tokenizer(self) -> Tokenizer:
        return Tokenizer.from_file(self._file)

    @cached_property
    def _template(self) -> ChatTemplate:
        return ChatTemplate.from_file(self._file, self._tokenizer)

    @contextmanager
    def _open(self) -> Iterator[None]:
        with self._lock:
            if self._closed:
                raise EskerError("The engine is closed. Load the model again.")
            yield

    def _advance(self) -> None:
        with self._open():
            self._scheduler.run_round()

    def _ids(self, prompt: str | Sequence[int]) -> list[int]:
        ids = self.tokenize(prompt) if isinstance(prompt, str) else [*map(operator.index, prompt)]
        if not ids:
            raise EskerError("The prompt is empty. Give at least one token.")
        if not 0 <= min(ids) <= max(ids) < self._model.vocabulary:
            raise EskerError(
                f"The token ids run from {min(ids)} to {max(ids)}, but the model has"
                f" {self._model.vocabulary}. Use this model's own tokenizer."
            )
        return ids

    def _logit_blocks(
        self, ids: list[int], last: int | None, chunk: int | None
    ) -> Iterator[NDArray[np.float32]]:
        if any(count is not None and count < 1 for count in (last, chunk)):
            raise EskerError("`last` and `chunk` count tokens. Give at least 1.")
        with self._open():
            self._scheduler.check_length(len(ids))
            while not self._scheduler.idle:
                self._scheduler.run_round()
            sequence = self._scheduler.new_sequence()
            yield from logit_blocks(self._pipeline, sequence, ids, last or len(ids), chunk)
