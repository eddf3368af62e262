"""The sequences on the device. A slot keeps its conversation after a job, for the next turn."""

import itertools
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field

import numpy as np

from ..state.conversation import Conversation, Outline, Tokens
from ..state.layout import Parts
from .job import Job
from .pipeline import Pipeline
from .reading import least_missed


@dataclass(eq=False)
class Slot:
    index: int
    sequence: int = -1
    job: Job | None = None
    text: list[int] = field(default_factory=list)
    """Its job's own `cache_text`, of which the first `length` tokens have state."""
    length: int = 0
    lasting: int = 0
    checkpoints: dict[int, Parts] = field(default_factory=dict)
    exact_cuts: tuple[int, ...] = ()
    last_used: int = 0


class Slots:
    """Moves state in and out of them. Who goes where is not its concern."""

    def __init__(self, pipeline: Pipeline, count: int, most_checkpoints: int) -> None:
        """`most_checkpoints` is for each slot, and 0 for a model with no recurrent state."""
        self._pipeline, self._most_checkpoints = pipeline, most_checkpoints
        self._slots = [Slot(index) for index in range(count)]
        self.new_sequence = itertools.count().__next__

    def __iter__(self) -> Iterator[Slot]:
        return iter(self._slots)

    def __len__(self) -> int:
        return len(self._slots)

    def __getitem__(self, index: int) -> Slot:
        return self._slots[index]

    @property
    def recurrent(self) -> bool:
        return self._most_checkpoints > 0

    @property
    def checkpoint_bytes(self) -> int:
        held = {id(parts): parts for slot in self for parts in slot.checkpoints.values()}
        return sum(part.nbytes for parts in held.values() for part in parts.values())

    def idle(self) -> list[Slot]:
        """Those with a conversation and no job, the least recently used first."""
        found = (slot for slot in self if slot.length and not slot.job)
        return sorted(found, key=lambda slot: slot.last_used)

    def outline(self, slot: Slot) -> Outline:
        tokens: Tokens = np.array(slot.text[: slot.length], np.int32)
        checkpoints = tuple(sorted(slot.checkpoints)) if self.recurrent else None
        cuts = tuple(cut for cut in slot.exact_cuts if cut <= slot.length)
        return Outline(tokens, slot.lasting, checkpoints, cuts)

    def clear(self, slot: Slot) -> None:
        sequence = slot.sequence
        vars(slot).update(vars(Slot(slot.index, self.new_sequence())))
        self._pipeline.release(sequence)

    def keep_checkpoint(self, slot: Slot) -> None:
        if not self.recurrent or not slot.length or slot.length in slot.checkpoints:
            return
        slot.checkpoints[slot.length] = self._pipeline.checkpoint(slot.sequence)
        if len(slot.checkpoints) > self._most_checkpoints:
            marks = slot.job and slot.job.marks
            del slot.checkpoints[least_missed(sorted(slot.checkpoints), marks or ())]

    def rewind(self, slot: Slot, position: int) -> None:
        if position < slot.length:
            recurrent = slot.checkpoints[position] if self.recurrent else {}
            self._pipeline.rewind(slot.sequence, position, recurrent)
        slot.length = position
        slot.checkpoints = {at: parts for at, parts in slot.checkpoints.items() if at <= position}

    def fork(self, source: Slot, slot: Slot, position: int) -> None:
        """Into a clear slot."""
        self._pipeline.fork(source.sequence, slot.sequence)
        slot.length, slot.checkpoints = source.length, source.checkpoints
        self.rewind(slot, position)

    def save(self, slot: Slot) -> Conversation:
        state = self._pipeline.save(slot.sequence)
        return Conversation(self.outline(slot), state, dict(slot.checkpoints))

    @contextmanager
    def set_aside(self, rescue: Callable[[Conversation], None]) -> Iterator[None]:
        """Their state waits in RAM while the stages are replaced.

        If that fails, `rescue` gets the idle conversations that did not go back.
        """
        saved = {slot: self.save(slot) for slot in self if slot.length}
        try:
            yield
            for slot in list(saved):
                self._pipeline.load(slot.sequence, saved[slot].state)
                del saved[slot]
        finally:
            for slot in saved:  # no later prompt may take it for state that is there
                if not slot.job:
                    rescue(saved[slot])
                    self.clear(slot)

    def load(self, slot: Slot, conversation: Conversation, position: int) -> None:
        """Into a clear slot."""
        self._pipeline.load(slot.sequence, conversation.state_at(position))
        outline, checkpoints = conversation.outline, conversation.checkpoints
        slot.text, slot.length, slot.lasting = outline.tokens.tolist(), position, outline.lasting
        slot.checkpoints = {at: parts for at, parts in checkpoints.items() if at <= position}
        slot.exact_cuts = outline.exact_cuts
