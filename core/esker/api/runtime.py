"""A model on its device, with its scheduler: what the Engine and the measurements drive."""

import logging
import operator
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from ..device import Device
from ..engine.pipeline import Pipeline
from ..engine.scheduler import Job, Scheduler
from ..engine.scoring import logit_blocks
from ..errors import EskerError, ModelFileError
from ..formats import ModelFile, Tokenizer
from ..host.system import interrupts_deferred
from ..nn import Model
from ..placement.plan import StagePlan

log = logging.getLogger(__name__)


@dataclass(eq=False)
class Runtime:
    """Threads may share it. Whichever wants a token runs a round for all."""

    file: ModelFile
    model: Model
    device: Device
    plan: StagePlan
    pipeline: Pipeline
    resources: ExitStack

    def __post_init__(self) -> None:
        self.scheduler = Scheduler(self.pipeline, self.plan.context, self.plan.sequences)
        self._turnstile, self._lock = threading.Lock(), threading.Lock()
        self._holder: int | None = None
        self._closed = False

    @cached_property
    def tokenizer(self) -> Tokenizer:
        return Tokenizer.from_file(self.file)

    @cached_property
    def tokenizer_if_any(self) -> Tokenizer | None:
        """Token ids need none."""
        try:
            return self.tokenizer
        except ModelFileError as error:
            log.info("Replies have token ids, but no text: %s", error)
            return None

    def ids(self, prompt: str | Sequence[int]) -> list[int]:
        ids = (
            self.tokenizer.encode(prompt, add_bos=True) if isinstance(prompt, str) else _ids(prompt)
        )
        if not ids:
            raise EskerError("The prompt is empty. Give at least one token.")
        if not 0 <= min(ids) <= max(ids) < self.model.vocabulary:
            raise EskerError(
                f"The token ids run from {min(ids)} to {max(ids)}, but the model has"
                f" {self.model.vocabulary}. Use this model's own tokenizer."
            )
        return ids

    def submit(self, job: Job) -> None:
        with self._open():
            self.scheduler.submit(job)

    def advance(self) -> None:
        with self._open():
            self._run_round()

    def read_logits(
        self,
        ids: list[int],
        last: int | None,
        chunk: int | None,
        take: Callable[[NDArray[np.float32]], None],
    ) -> None:
        """Hands over those of the `last` positions, in blocks, once the running jobs have ended."""
        with self._open():
            self.scheduler.check_length(len(ids))
            while not self.scheduler.idle:
                self._run_round()
            sequence = self.scheduler.new_sequence()
            logit_blocks(self.pipeline, sequence, ids, last or len(ids), chunk, take)

    def close(self) -> None:
        with self._turn():
            self._closed = True
            self.resources.close()

    def _run_round(self) -> None:
        with interrupts_deferred():  # a step that stops half way would end the engine
            self.scheduler.run_round()

    @contextmanager
    def _turn(self) -> Iterator[None]:
        if self._holder == threading.get_ident():  # as in a signal handler
            raise EskerError("This thread is in the middle of a step. Use the engine after it.")
        with ExitStack() as held:
            # A waiter keeps the turnstile, so a busy thread cannot take the lock straight back.
            with self._turnstile:
                held.enter_context(self._lock)
            try:
                self._holder = threading.get_ident()
                yield
            finally:
                self._holder = None

    @contextmanager
    def _open(self) -> Iterator[None]:
        with self._turn():
            if self._closed:
                raise EskerError("The engine is closed. Load the model again.")
            yield


def _ids(prompt: Sequence[int]) -> list[int]:
    mistake = EskerError("The prompt is neither text nor token ids. Give a str or a list of int.")
    if isinstance(prompt, bytes | bytearray):
        raise mistake
    try:
        return [*map(operator.index, prompt)]
    except TypeError:
        raise mistake from None
