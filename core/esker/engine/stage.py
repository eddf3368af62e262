"""A run of layers on one device, with its own Programs, state and expert cache."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from functools import partial

from ..device import Device, DeviceStatus
from ..device.session import Session
from ..device.slabs import SlabAllocator
from ..errors import DeviceError
from ..experts import ExpertCounts
from ..experts.tier import RamTier
from ..host.timeline import Timeline
from ..host.times import Times
from ..placement.plan import Handoff, StagePlan
from ..state.layout import Parts, SavedSequence
from ..state.sequences import Sequences
from ..tensor import EXPERTS, WINDOW_ROWS, Program
from . import inputs
from .belongings import Belongings, Host
from .buffers import Buffers
from .host_half import HostHalf, place_state
from .image_inputs import IMAGE_INPUTS, image_inputs
from .messages import Batch, Result, Span
from .observer import Observer
from .readers import PromptReader, WindowReader
from .residency import CachedExperts, Experts, ExpertsFromDisk, ResidentExperts
from .views import StageView


class Stage:
    """Every method takes and gives plain data."""

    def __init__(
        self,
        plan: StagePlan,
        device: Device,
        host: Host | None = None,
        belongings: Belongings | None = None,
    ) -> None:
        """Belongings that are given outlast it, for the next stage on its device."""
        self.plan = plan
        self._session = Session(device)
        self._belongings, self._is_owner = belongings or Belongings(device), not belongings
        self._tier: RamTier | None = None
        has_half = plan.fallback or plan.host_tables
        self._host_half = HostHalf(plan, host.cpu) if host and has_half else None
        self._experts: Experts | None = None
        self._failure: str | None = None
        self._tentative: tuple[Span, ...] = ()
        self._rows_run = self._unsampled_rows = 0
        self._other_counts = ExpertCounts()  # than the window's, summed only when they change
        host_banks = plan.fallback.program.banks if plan.fallback else []
        self._host_routings = sum(bank.top_k for bank in host_banks)
        taken = {**plan.window.inputs, **(plan.fallback.program.inputs if plan.fallback else {})}
        self._image_inputs = {name: taken[name] for name in IMAGE_INPUTS if name in taken}
        try:
            if not host and plan.needs_cpu:
                raise ValueError("this plan needs a host")
            self._load(host)
        except BaseException:
            self.close()
            raise

    def _load(self, host: Host | None) -> None:
        plan, session = self.plan, self._session
        for lookup in plan.window.lookups.values() if plan.loads_tables else ():
            lookup.keep_in_memory()
        self._belongings.keep_only_for(plan)
        shared = self._belongings.weights(plan)
        tables = session.allocate(plan.bytes["tables"])
        slab_count = plan.bytes["slabs"] // plan.slab_bytes
        self.slabs = SlabAllocator(
            session.allocate(plan.bytes["slabs"]), slab_count, plan.slab_bytes
        )
        self.sequences = Sequences(
            session,
            place_state(plan, session, self.slabs, self._host_half),
            plan.state,
            plan.context,
            plan.sequences,
            tables + plan.window.expert_table_bytes,
        )
        self._experts = self._place_experts(host, tables)
        shared |= self._experts.addresses | self.sequences.tables_on_device | {EXPERTS.name: tables}

        def buffers(program: Program, address: int) -> Buffers:
            host_half = self._host_half
            half = host_half.buffers(program.rows, self.sequences) if host_half else None
            return Buffers(session, program, address, shared, half)

        window = buffers(plan.window, session.allocate(plan.bytes["scratch"]))
        self._window = WindowReader(window, self._experts)
        helper = host.helper if host else None
        self._observer = Observer(plan, window, self._experts, self.slabs, helper)
        borrowed = self.slabs.address + plan.first_prompt_slab * plan.slab_bytes
        self._prompts = {
            prompt: PromptReader(buffers(prompt.program, borrowed), self._experts, prompt)
            for prompt in filter(None, (*plan.prompts, plan.turn_prompt))
        }
        self._experts.populate()

    def _place_experts(self, host: Host | None, table: int) -> Experts:
        plan = self.plan
        if not (host and plan.ranks_experts):
            return ResidentExperts(self._session, plan, self.slabs, table)
        home = self._belongings.expert_home(plan, host)
        self._tier = home.store.tier
        if plan.handoff is Handoff.NONE:
            return ExpertsFromDisk(home)
        return CachedExperts(self._session, plan, self.slabs, table, host, home)

    def uses_cpu(self, rows: int) -> bool:
        hands_off = rows <= WINDOW_ROWS and self.plan.handoff is not Handoff.NONE
        return hands_off or self._session.device.info.is_host or bool(self.plan.fallback)

    def short_prompt_rows(self) -> int:
        """Up to this many rows are read sooner in windows than as a chunk."""
        return self._experts.short_prompt_rows if self._experts else 0

    def counts(self) -> ExpertCounts:
        return self._window.counts + self._other_counts

    def times(self) -> Times:
        return self._session.stopwatch.times

    def view(self) -> StageView:
        return self._observer.view()

    def statuses(self) -> list[DeviceStatus]:
        return self._observer.statuses()

    def sample_routes(self) -> None:
        rows, self._unsampled_rows = self._unsampled_rows, 0
        if rows:
            with self._using_device():
                self._observer.sample(rows)

    def trace_to(self, timeline: Timeline) -> None:
        self._session.stopwatch.timeline = timeline

    def step(self, batch: Batch) -> Result:
        """After a batch with tentative rows, `commit` or `release` must come next."""
        name = "prompt" if batch.rows > WINDOW_ROWS else "window"
        with self._session.stopwatch.timing(name, rows=batch.rows, position=batch.spans[0].start):
            return self._step(batch)

    def _step(self, batch: Batch) -> Result:
        self._check_ready()
        is_prompt = batch.rows > WINDOW_ROWS
        if is_prompt and (len(batch.spans) > 1 or batch.spans[0].tentative):
            raise ValueError("a prompt chunk is one span, with no tentative rows")
        if is_prompt and batch.rows > self.plan.chunk:
            raise ValueError(f"a prompt chunk has at most {self.plan.chunk} rows")
        look_up = partial(inputs.looked_up, self.plan.window, batch.spans)
        looked_up = self._session.stopwatch.reading_disk(look_up)  # first, since it may fail
        slots = [self.sequences.extend(s.sequence, s.start, s.end) for s in batch.spans]
        rows = batch.rows if is_prompt else self._window.bucket(batch.rows)
        values = inputs.row_inputs(batch.spans, slots, rows) | looked_up
        if self._image_inputs:
            values |= image_inputs(self._image_inputs, batch.spans, rows)
        if batch.hidden is not None:
            values["hidden"] = batch.hidden
        with self._using_device():
            if self._tier:
                self._tier.grow_if_due()
            self.sequences.upload_tables()
            reader = self._prompt_reader(batch.rows) if is_prompt else self._window
            result = reader.read(batch, values)
        self._rows_run += batch.rows
        self._unsampled_rows = 0 if is_prompt else batch.rows
        if is_prompt or self._host_routings:
            by_cpu = ExpertCounts(cpu=self._rows_run * self._host_routings)
            self._other_counts = sum((each.body.counts for each in self._prompts.values()), by_cpu)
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
        if spans and any(accepted.values()) and self.plan.state.recurrent.nbytes:
            rows = self._window.bucket(Batch(spans).rows)
            with self._using_device(), self._session.stopwatch.timing("commit"):
                self._window.commit(inputs.commit_inputs(spans, lengths, rows), rows)
        for span, length in zip(spans, lengths, strict=True):
            self.sequences.truncate(span.sequence, length)

    def settle(self) -> None:
        """No prompt is waiting: the cache gets back what prompts borrowed."""
        if self.slabs.borrowed and self._experts and not self._failure:
            with self._using_device(), self._session.stopwatch.timing("refill", "copies"):
                self.slabs.borrow(range(0))
                self._experts.refill()

    def fork(self, source: int, target: int) -> None:
        self._check_ready()
        self.sequences.fork(source, target)

    def checkpoint(self, sequence: int) -> Parts:
        self._check_ready()
        with self._session.stopwatch.timing("checkpoint", "copies"):
            return self.sequences.checkpoint(sequence)

    def rewind(self, sequence: int, length: int, checkpoint: Parts) -> None:
        self._check_ready()
        self.sequences.rewind(sequence, length, checkpoint)

    def save(self, sequence: int) -> SavedSequence:
        self._check_ready()
        with self._session.stopwatch.timing("save", "copies"):
            return self.sequences.save(sequence)

    def load(self, sequence: int, saved: SavedSequence) -> None:
        self._check_ready()
        with self._session.stopwatch.timing("load", "copies"):
            self.sequences.load(sequence, saved)

    def release(self, sequence: int) -> None:
        if not self._failure:
            self.commit({})  # a step that failed in another stage has left its drafts here
            self.sequences.release(sequence)

    def close(self) -> None:
        self._failure = "The engine is closed."
        experts, self._experts = self._experts, None
        if experts and not experts.close():
            self._session.abandon()
        if not self._session.close():
            self._belongings.abandon()
            if self._host_half:  # the device may yet copy to the CPU's buffers
                self._host_half.session.abandon()
        if self._host_half:
            self._host_half.session.close()
        if self._is_owner:
            self._belongings.close()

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

    def _prompt_reader(self, rows: int) -> PromptReader:
        """Borrows its slabs, of which pages may have taken some since the last chunk.

        It is the smallest that holds the rows and what is borrowed already, or else the roomiest.
        """
        first, slab_bytes = self.plan.first_prompt_slab, self.plan.slab_bytes
        slabs = {each: -(-each.nbytes // slab_bytes) for each in self._prompts}
        lent = len(self.slabs.borrowed)
        ample = [each for each in slabs if each.program.rows >= rows and slabs[each] >= lent]
        is_short = ample and ample[-1].program.rows < self.plan.chunk
        for prompt in [*(ample[-1:] if is_short else []), *slabs]:
            if self.slabs.borrow(range(first, first + slabs[prompt])):
                return self._prompts[prompt]
        raise RuntimeError("pages have taken the room of the smallest prompt")
