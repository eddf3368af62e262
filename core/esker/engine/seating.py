"""Gives each job a slot that already holds as much of its prompt as can be found."""

import itertools
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

import numpy as np

from ..errors import EskerError
from ..state.archive import Archive, Key
from ..state.conversation import Conversation, Outline, Wanted, shared_length
from ..tensor import WINDOW_ROWS
from .job import Job
from .reading import WORTH_A_CUT, chunk_ends, tail_start, worthwhile
from .slots import Slot, Slots

_WORTH_MOVING = WINDOW_ROWS
"""Fewer tokens are read again sooner than they are parked or fetched."""
_WORTH_A_FILE = 1 / 32
"""Of its tokens. A file is read whole, for its checksums."""


@dataclass(frozen=True)
class Limits:
    context: int
    chunk: int
    idle_tokens: int
    """What idle slots may hold when a job begins, since their pages come out of the cache."""
    exact: bool
    """Whether reuse may not change a bit of the output."""
    worth_a_cut: int
    """The tokens that a mark must save to end a chunk."""


@dataclass(eq=False)
class Seat:
    """A job that has begun."""

    job: Job
    slot: Slot
    ends: list[int]
    """Of the chunks of its prompt that are still to be read."""
    parked: Conversation | None = None
    """Its state, while older jobs have its pages."""


@dataclass(frozen=True)
class _Match:
    source: Slot | Key | None
    outline: Outline | None
    position: int


class Seating:
    def __init__(self, slots: Slots, archive: Archive, limits: Limits) -> None:
        self.slots, self.archive, self.limits = slots, archive, limits
        self._clock = itertools.count(1)

    def seat(self, job: Job) -> Seat:
        """A slot must be free of jobs, and the context must hold this one beside the others."""
        length, chunk, least = job.prompt_length, self.limits.chunk, self.limits.worth_a_cut
        if job.marks is None:
            slot = self._occupy(self._vacant(), job)
            return Seat(job, slot, chunk_ends(0, length, chunk, ()))

        tail = tail_start(length, job.marks)
        marks = set(job.marks) if self.slots.recurrent or self.limits.exact else set()
        cuts = chunk_ends(0, length, chunk, [*worthwhile(marks, 0, tail, least), tail])
        wanted = Wanted(
            np.array(job.cache_text[:tail], np.int32), (*cuts,) if self.limits.exact else None
        )
        outlines = self._outlines()
        slot = self._prepared(job, wanted, outlines)
        slot.lasting, slot.exact_cuts = min(tail, job.lasting or tail), wanted.exact_cuts or ()
        job.cached = job.processed = start = slot.length
        self.archive.forget_earlier_turns(wanted.tokens)
        self._park_idle_beyond(self.limits.idle_tokens)
        if self.limits.exact:
            return Seat(job, slot, [cut for cut in cuts if cut > start])
        if self.slots.recurrent and outlines:  # where one prompt has parted, more will
            marks.add(max(shared_length(each.tokens, wanted.tokens) for each in outlines.values()))
        return Seat(
            job,
            slot,
            chunk_ends(start, length, chunk, [*worthwhile(marks, start, tail, least), tail]),
        )

    def gains_by_waiting(self, job: Job, reader: Job) -> bool:
        """Whether `reader` is about to read much of this job's prompt."""
        if job.marks is None or reader.marks is None:
            return False
        ahead = slice(reader.processed + WORTH_A_CUT)
        is_long = min(job.prompt_length, reader.prompt_length) > ahead.stop
        return is_long and job.cache_text[ahead] == reader.cache_text[ahead]

    def note_chunk_end(self, seat: Seat) -> None:
        """Where chunks are tiny, most of their ends are not worth a checkpoint."""
        slot = seat.slot
        is_mark = slot.length % self.limits.chunk or len(seat.ends) == 1
        is_far = slot.length - max(slot.checkpoints, default=0) >= WORTH_A_CUT
        if seat.job.marks is not None and (is_mark or is_far or slot.length in seat.job.marks):
            self.slots.keep_checkpoint(slot)
            self._trim_archive()

    def suspend(self, seat: Seat) -> None:
        seat.parked = self.slots.save(seat.slot) if seat.slot.length else None
        self.slots.clear(seat.slot)
        seat.job.slot = None

    def resume(self, seat: Seat) -> None:
        seat.slot = self._occupy(self._vacant(), seat.job)
        if parked := seat.parked:
            self.slots.load(seat.slot, parked, parked.state.length)
        seat.slot.text, seat.parked = seat.job.cache_text, None

    def leave(self, seat: Seat) -> None:
        """A fault may lie in the state of a job that failed, so none is kept."""
        slot, job = seat.slot, seat.job
        if job.marks is None or job.error or not slot.length:
            self.slots.clear(slot)
        else:
            slot.job, slot.last_used = None, next(self._clock)
            slot.text = job.cache_text[: slot.length]

    def restore(self, slot: Slot, conversation: Conversation) -> None:
        """Into a slot that has no job."""
        length, room = conversation.state.length, self.limits.context - self._running_tokens()
        if length > room:
            raise EskerError(
                f"The conversation has {length} tokens, and the context has room for {room}."
                " Wait for other requests to end, or raise --context."
            )
        self.park(slot)
        self._park_idle_beyond(room - length)
        self.slots.load(slot, conversation, length)
        slot.last_used = next(self._clock)

    def make_room(self) -> None:
        """For the jobs' next tokens."""
        self._park_idle_beyond(self.limits.context - self._running_tokens())

    def spare_tokens(self) -> int:
        """What the context holds beyond all the slots, and the jobs' next tokens."""
        return self.limits.context - sum(len(slot.text) for slot in self.slots)

    def park(self, slot: Slot) -> None:
        self._archive_copy(slot)
        self.slots.clear(slot)
        self._trim_archive()

    def park_all(self) -> None:
        self._park_idle_beyond(0)

    @contextmanager
    def set_aside(self) -> Iterator[None]:
        """While the stages are replaced. If that fails, the idle conversations are parked."""
        try:
            with self.slots.set_aside(rescue=self.archive.add):
                yield
        finally:
            self._trim_archive()

    def _trim_archive(self) -> None:
        self.archive.trim(self.slots.checkpoint_bytes)

    def _prepared(self, job: Job, wanted: Wanted, outlines: dict[Slot | Key, Outline]) -> Slot:
        match = self._best(wanted, outlines)
        source, position = match.source, match.position
        if isinstance(source, Slot) and match.outline:
            goes_on = match.outline.goes_on_in(wanted.tokens)
            if not source.job and (goes_on or self._free() == [source]):
                if not goes_on:
                    self._archive_copy(source)
                self.slots.rewind(source, position)
                return self._occupy(source, job)
            slot = self._vacant(sparing=source)
            self.slots.fork(source, slot, position)
            return self._occupy(slot, job)

        conversation = None if isinstance(source, Slot | None) else self.archive.read(source)
        # Another server may have replaced the file, with checkpoints elsewhere.
        position = conversation.outline.usable(wanted) if conversation else 0
        if source and not position:  # or it is gone or damaged
            return self._prepared(job, wanted, {k: v for k, v in outlines.items() if k != source})
        slot = self._occupy(self._vacant(), job)
        if conversation:
            self.slots.load(slot, conversation, position)
            slot.text = job.cache_text
        return slot

    def _outlines(self) -> dict[Slot | Key, Outline]:
        """The nearest to hand first."""
        busy = [s for s in self.slots if s.job and s.job.marks is not None and s.length]
        found: dict[Slot | Key, Outline]
        found = {slot: self.slots.outline(slot) for slot in (*self.slots.idle(), *busy)}
        found.update(self.archive.outlines().items())
        return found

    def _best(self, wanted: Wanted, outlines: dict[Slot | Key, Outline]) -> _Match:
        best = _Match(None, None, 0)
        for source, outline in outlines.items():
            position = outline.usable(wanted)
            least = 1
            if not isinstance(source, Slot):
                is_file = not isinstance(source, Conversation)
                least = max(_WORTH_MOVING, int(is_file * _WORTH_A_FILE * len(outline.tokens)))
            if position - best.position >= least:
                best = _Match(source, outline, position)
        return best

    def _free(self) -> list[Slot]:
        """The empty ones first."""
        return [s for s in self.slots if not s.job and not s.length] + self.slots.idle()

    def _vacant(self, sparing: Slot | None = None) -> Slot:
        slot = next(slot for slot in self._free() if slot is not sparing)
        self.park(slot)
        return slot

    def _occupy(self, slot: Slot, job: Job) -> Slot:
        slot.job, slot.text, job.slot = job, job.cache_text, slot.index
        self.make_room()
        return slot

    def _running_tokens(self) -> int:
        return sum(len(slot.text) for slot in self.slots if slot.job)

    def _park_idle_beyond(self, tokens: int) -> None:
        idle = self.slots.idle()
        while idle and sum(slot.length for slot in idle) > tokens:
            self.park(idle.pop(0))

    def _archive_copy(self, slot: Slot) -> None:
        if slot.length >= _WORTH_MOVING and self.archive.keeps_anything:
            self.archive.add(self.slots.save(slot))
