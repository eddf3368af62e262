"""A run of layers on one device, with its own Programs, state and expert cache."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import numpy as np

from ..device import Device, Executable
from ..device.session import Session
from ..device.slabs import Lease, SlabAllocator
from ..errors import DeviceError
from ..experts import ExpertCounts
from ..placement.plan import Handoff, StagePlan
from ..state.layout import SavedSequence
from ..state.sequences import Sequences
from ..tensor import EXPERTS, PAGES, STATES, WINDOW_ROWS
from ..tensor.ops import SelectRows
from . import inputs
from .buffers import Buffers
from .messages import Batch, Draw, Result, Span
from .passes import Pass
from .residency import CachedExperts, Host, ResidentExperts, place_weights


@dataclass(frozen=True)
class _Prompt:
    buffers: Buffers
    body: Pass
    head: Executable | None


class Stage:
    """Every method takes and gives plain data."""

    def __init__(self, plan: StagePlan, device: Device, host: Host | None = None) -> None:
        self.plan = plan
        self._session = Session(device)
        self._experts: ResidentExperts | CachedExperts | None = None
        self._failure: str | None = None
        self._tentative: tuple[Span, ...] = ()
        self._prompt_lease: Lease | None = None
        try:
            self._load(host)
        except BaseException:
            self.close()
            raise

    def _load(self, host: Host | None) -> None:
        plan, session = self.plan, self._session
        shared: dict[Any, int] = place_weights(session, plan)
        tables = session.allocate(plan.bytes["tables"])
        slab_count = plan.bytes["slabs"] // plan.slab_bytes
        self.slabs = SlabAllocator(
            session.allocate(plan.bytes["slabs"]), slab_count, plan.slab_bytes
        )
        self.sequences = Sequences(
            session,
            self.slabs,
            plan.state,
            plan.context,
            plan.sequences,
            tables + plan.window.expert_table_bytes,
        )
        if plan.handoff is Handoff.NONE:
            self._experts = ResidentExperts(session, plan, self.slabs, tables)
        elif host:
            self._experts = CachedExperts(session, plan, self.slabs, tables, host)
        else:
            raise ValueError("a stage with an expert cache needs a host")
        shared |= self._experts.addresses | {
            EXPERTS.name: tables,
            STATES.name: self.sequences.states_address,
            PAGES.name: self.sequences.pages_address,
        }

        self._buffers = Buffers(
            session, plan.window, session.allocate(plan.bytes["scratch"]), shared
        )
        self._window = self._experts.window_pass(self._buffers)
        self._commit = self._buffers.compile(plan.window.only(lambda op: op.recurrent))
        self._sampled = session.pinned(np.int32, WINDOW_ROWS)
        self._prompt = None
        if plan.prompt:
            buffers = Buffers(session, plan.prompt, self._borrow_prompt_memory(), shared)
            body, *head = plan.prompt.cut(lambda _, op: isinstance(op, SelectRows))
            body_pass = self._experts.prompt_pass(buffers, body)
            self._prompt = _Prompt(buffers, body_pass, buffers.compile(head[0]) if head else None)
        self._return_prompt_memory()
        self._experts.populate()

    def chunk(self) -> int:
        return self.plan.chunk

    def counts(self) -> ExpertCounts:
        return self._window.counts + (self._prompt.body.counts if self._prompt else ExpertCounts())

    def step(self, batch: Batch) -> Result:
        """After a batch with tentative rows, `commit` must come before any other call."""
        self._check_ready()
        is_prompt = batch.rows > WINDOW_ROWS
        if is_prompt and (len(batch.spans) > 1 or batch.spans[0].tentative):
            raise ValueError("a prompt chunk is one span, with no tentative rows")
        if is_prompt and batch.rows > self.plan.chunk:
            raise ValueError(f"a prompt chunk has at most {self.plan.chunk} rows")
        slots = [self.sequences.extend(s.sequence, s.start, s.end) for s in batch.spans]
        with self._using_device():
            self.sequences.upload_tables()
            result = (self._run_prompt if is_prompt else self._run_window)(batch, slots)
        if any(span.tentative for span in batch.spans):
            self._tentative = batch.spans
        return result

    def commit(self, accepted: Mapping[int, int]) -> None:
        """Keeps that many of each sequence's tentative rows, and forgets the rest."""
        spans = self._tentative
        if any(not 0 <= accepted.get(span.sequence, 0) <= span.tentative for span in spans):
            raise ValueError("more rows were accepted than were tentative")
        self._tentative = ()
        self._check_ready()
        lengths = [s.end - s.tentative + accepted.get(s.sequence, 0) for s in spans]
        if spans and self.plan.state.recurrent.nbytes:
            rows = self._bucket(Batch(spans).rows)
            with self._using_device():
                self._buffers.feed(inputs.commit_inputs(spans, lengths, rows))
                self._commit.launch(rows, 0)
                self._session.finish()
        for span, length in zip(spans, lengths, strict=True):
            self.sequences.truncate(span.sequence, length)

    def settle(self) -> None:
        """No prompt is waiting: the cache gets back what prompts borrowed."""
        if self._prompt_lease and self._experts and not self._failure:
            with self._using_device():
                self._return_prompt_memory()
                self._experts.refill()

    def fork(self, source: int, target: int) -> None:
        self._check_ready()
        self.sequences.fork(source, target)

    def save(self, sequence: int) -> SavedSequence:
        self._check_ready()
        return self.sequences.save(sequence)

    def load(self, sequence: int, saved: SavedSequence) -> None:
        self._check_ready()
        self.sequences.load(sequence, saved)

    def release(self, sequence: int) -> None:
        if not self._failure:
            self._check_ready()
            self.sequences.release(sequence)

    def close(self) -> None:
        self._failure = "The engine is closed."
        experts, self._experts = self._experts, None
        if experts and not experts.close():
            self._session.abandon()
        self._session.close()

    def _check_ready(self) -> None:
        if self._failure:
            raise DeviceError(self._failure)
        if self._tentative:
            raise ValueError("tentative rows await a commit")

    @contextmanager
    def _using_device(self) -> Iterator[None]:
        """Work that stops half way leaves state and cache unknown, so nothing may follow it."""
        try:
            yield
        except BaseException as error:
            self._failure = f"An earlier step failed ({error!r}). Load the model again."
            if self._experts:
                self._experts.abort()
            raise

    def _bucket(self, rows: int) -> int:
        return next(size for size in self._session.device.info.row_buckets if size >= rows)

    def _borrow_prompt_memory(self) -> int:
        """Always the same slabs: just under those that sequences may need."""
        if not self._prompt_lease:
            ceiling = len(self.slabs.leased) - self.plan.state_slabs
            self._prompt_lease = self.slabs.lease(self.plan.prompt_bytes, below=ceiling)
        return self._prompt_lease.address

    def _return_prompt_memory(self) -> None:
        if self._prompt_lease:
            self.slabs.release(self._prompt_lease)
            self._prompt_lease = None

    def _run_window(self, batch: Batch, slots: Sequence[int]) -> Result:
        buffers, rows = self._buffers, self._bucket(batch.rows)
        is_last = "sampled" in buffers.program.outputs
        wanted = inputs.wanted_rows(batch.spans) if is_last else []
        outputs = self._bucket(len(wanted)) if wanted else 0
        buffers.feed(_row_inputs(batch, slots, rows) | inputs.output_inputs(wanted, outputs))
        self._window.start(batch.rows, rows, outputs)
        if wanted:
            self._fetch_sampled(buffers)
        self._window.finish(self._session.device.record())
        if not is_last:
            return Result(hidden=buffers.read("hidden", batch.rows))
        return self._result(buffers, len(wanted), batch.keep_logits)

    def _run_prompt(self, batch: Batch, slots: Sequence[int]) -> Result:
        assert self._prompt
        buffers, body, head = self._prompt.buffers, self._prompt.body, self._prompt.head
        if self._borrow_prompt_memory() != buffers.address:
            raise RuntimeError("the prompt's buffers moved")
        buffers.feed(_row_inputs(batch, slots, batch.rows))
        body.start(batch.rows, batch.rows, 0)
        body.finish(self._session.device.record())
        if not head:
            return Result(hidden=buffers.read("hidden", batch.rows))

        def draw(group: Sequence[tuple[int, Draw]]) -> Result:
            outputs = self._bucket(len(group))
            buffers.feed(inputs.output_inputs(group, outputs))
            head.launch(batch.rows, outputs)
            self._fetch_sampled(buffers)
            self._session.finish()
            return self._result(buffers, len(group), batch.keep_logits)

        wanted = inputs.wanted_rows(batch.spans)
        groups = range(0, len(wanted), WINDOW_ROWS)
        return Result.join([draw(wanted[at : at + WINDOW_ROWS]) for at in groups])

    def _fetch_sampled(self, buffers: Buffers) -> None:
        address = buffers.bindings[buffers.program.outputs["sampled"]]
        self._session.device.download(self._sampled, address)

    def _result(self, buffers: Buffers, draws: int, keep_logits: bool) -> Result:
        logits = buffers.read("logits", draws) if keep_logits and draws else None
        return Result(self._sampled[:draws].tolist(), logits)


def _row_inputs(batch: Batch, slots: Sequence[int], rows: int) -> dict[str, Any]:
    values = inputs.row_inputs(batch.spans, slots, rows)
    return values if batch.hidden is None else values | {"hidden": batch.hidden}
