"""A model on its device, with its scheduler: what the Engine and the measurements drive."""

import logging
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

from ..engine.drafter import Drafter
from ..engine.images import ImageFeed, PlacedImages
from ..engine.job import Job
from ..engine.pipeline import Pipeline
from ..engine.scheduler import Scheduler
from ..engine.scoring import logit_blocks
from ..engine.slots import Slot
from ..errors import DeviceError, EskerError, MemoryBudgetError, ModelFileError, UnavailableError
from ..formats import ModelFile, Tokenizer
from ..host.settings import Settings
from ..host.system import interrupts_deferred
from ..nn import Model
from ..placement.budget import VRAM_RESERVE
from ..placement.plan import Plan
from ..state.archive import Archive
from ..state.conversation_file import read_conversation, write_conversation
from ..state.shelf import remove_abandoned
from .conversations import (
    SlotFile,
    SlotView,
    check_room_to_set_aside,
    limits_for,
    model_identity,
    open_archive,
    saved_path,
    seating_for,
)
from .hardware import Used
from .images import Tower
from .pressure import Pressure
from .resizing import Budgets, Resizer
from .token_ids import as_ids, check_ids
from .turns import Turns

log = logging.getLogger(__name__)


@dataclass(eq=False)
class Runtime:
    """Threads may share it. Whichever wants a token runs a round for all."""

    file: ModelFile
    model: Model
    used: Sequence[Used]
    """Each stage's device."""
    resizer: Resizer | None
    """None for stages on other PCs."""
    plan: Plan
    pipeline: Pipeline
    settings: Settings
    serving: bool = False
    """Whether conversations that lose their slot are parked."""
    drafter: Drafter | None = None
    tower: Tower | None = None

    def __post_init__(self) -> None:
        self.resources = ExitStack()
        if self.tower:
            self.resources.callback(self.tower.close)
        archive = Archive(0)
        if self.serving:
            archive = open_archive(self.plan, self.used, self.settings, self._identity)
        self._seating = seating_for(self.plan.stages, self.pipeline, archive)
        self.scheduler = Scheduler(
            self.pipeline, self._seating, self.model.vocabulary, self.drafter
        )
        self._turn = Turns().take
        self._closed = False
        is_auto = self.settings.vram == "auto"
        self._pressure = Pressure(self.resizer) if self.resizer and is_auto else None
        self._is_resized = False

    @property
    def cards(self) -> list[int]:
        """The stages whose budgets can change."""
        return self.resizer.cards() if self.resizer else []

    @property
    def follows_free_vram(self) -> bool:
        return self._pressure is not None

    @property
    def backend(self) -> str:
        """Several are joined by a plus."""
        return "+".join(dict.fromkeys(each.choice.backend for each in self.used))

    @property
    def device_names(self) -> str:
        return " + ".join(each.info.name for each in self.used)

    @property
    def same_devices(self) -> dict[str, Any]:
        """The settings that would choose them again, with the same layers."""
        if not self.resizer:  # a cluster is planned anew, since it may have lost a node
            return {}
        choices, stages = [each.choice for each in self.used], self.plan.stages
        same: dict[str, Any] = {"backend": "auto"}
        if self._is_resized or self.settings.vram:
            same["vram"] = "auto" if self._pressure else None
            for index in self.cards:
                budget = None if self._pressure else stages[index].budget
                choices[index] = replace(choices[index], budget=budget)
        named = [each.label + (f"={each.budget}B" if each.budget else "") for each in choices]
        split = [len(stage.layers) for stage in stages]
        return same | {"device": named, "split": split if len(split) > 1 else []}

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
        if isinstance(prompt, str):
            ids = self.tokenizer.encode(prompt, add_bos=True)
        else:
            ids = as_ids(prompt)
        check_ids(ids, self.model.vocabulary)
        return ids

    def seeing_tower(self) -> Tower:
        if not self.tower:
            raise EskerError(
                "The model was loaded with no vision tower, so it reads no images."
                " Name the tower's file with --mmproj."
            )
        return self.tower

    def submit(self, job: Job) -> None:
        with self._open():
            job.image_feed = self._feed(job.images)
            self.scheduler.submit(job)

    def advance(self) -> None:
        with self._open():
            self._follow_free_vram()
            self._run_round()

    def rest(self) -> None:
        """For an owner that has no job to advance, every few seconds."""
        with self._open():
            self._follow_free_vram()

    def set_vram(self, budget: int | Literal["auto"], device: str | None = None) -> None:
        """For that card, or for each. Jobs and conversations go on, also after a refusal."""
        with self._open():
            assert self.resizer
            cards = self.resizer.cards(device)
            if budget == "auto":
                most = {index: self.resizer.most(self.plan, index) for index in cards}
                self._resize({index: max(1, most[index] - VRAM_RESERVE) for index in cards})
            else:
                self._resize(dict.fromkeys(cards, budget))
            self._pressure = Pressure(self.resizer) if budget == "auto" else None
            self._is_resized = True

    def read_logits(
        self,
        ids: list[int],
        last: int | None,
        chunk: int | None,
        take: Callable[[NDArray[np.float32]], None],
        images: PlacedImages = (),
    ) -> None:
        """Hands over those of the `last` positions, in blocks, once the running jobs have ended."""
        with self._open():
            self.scheduler.check_length(len(ids))
            while not self.scheduler.idle:
                self._run_round()
            feed, sequence = self._feed(images), self.scheduler.new_sequence()
            logit_blocks(self.pipeline, sequence, ids, last or len(ids), chunk, take, feed)

    def slots(self) -> list[SlotView]:
        with self._open():
            return [SlotView(slot.index, slot.length, slot.job) for slot in self._seating.slots]

    def save_slot(self, index: int, name: str) -> SlotFile:
        """Raises OSError if the disk fails, and an earlier file of that name is then unharmed."""
        path = saved_path(name)
        with self._open():
            self.scheduler.catch_up()
            if not (slot := self._slot(index, may_be_busy=True)).length:
                raise EskerError(f"Slot {index} is empty. Choose one that has a conversation.")
            conversation = self._seating.slots.save(slot)
        remove_abandoned(path.parent)
        nbytes = write_conversation(path, conversation, self._identity)
        return SlotFile(name, conversation.state.length, nbytes)

    def restore_slot(self, index: int, name: str) -> SlotFile:
        path = saved_path(name)
        with self._open():
            slot, conversation = self._slot(index), read_conversation(path, self._identity)
            self._seating.restore(slot, conversation)
        return SlotFile(name, conversation.state.length, path.stat().st_size)

    def erase_slot(self, index: int) -> int:
        """Says how many tokens it held."""
        with self._open():
            slot = self._slot(index)
            tokens = slot.length
            self._seating.slots.clear(slot)
            return tokens

    def close(self) -> None:
        with self._turn(), self.resources:
            was_open, self._closed = not self._closed and self.pipeline.stages, True
            if was_open and self.serving:
                with suppress(DeviceError):  # what a failed device holds is not to be trusted
                    self.scheduler.cancel_all()
                    self._seating.park_all()
                self._seating.archive.close()

    @cached_property
    def _identity(self) -> str:
        return model_identity(self.file, self.settings)

    def _feed(self, images: PlacedImages) -> ImageFeed | None:
        return ImageFeed(images, self.seeing_tower().encode) if images else None

    def _slot(self, index: int, may_be_busy: bool = False) -> Slot:
        slots = self._seating.slots
        if not 0 <= index < len(slots):
            raise EskerError(f"There is no slot {index}. Choose from 0 to {len(slots) - 1}.")
        if slots[index].job and not may_be_busy:
            raise EskerError(f"Slot {index} is answering a request. Try again when it has ended.")
        return slots[index]

    def _follow_free_vram(self) -> None:
        if self._pressure and (budgets := self._pressure.advice(self.plan)):
            try:
                self._resize(budgets)
            except (MemoryBudgetError, UnavailableError) as error:
                log.warning("The VRAM could not follow what is free: %s", error)
                self._pressure.back_off()

    def _resize(self, budgets: Budgets) -> None:
        assert self.resizer
        self.scheduler.catch_up()
        plan = self.resizer.plan(self.plan, budgets, self.scheduler.longest_job)
        check_room_to_set_aside(self.plan, self._seating.slots)
        context = min(plan.context, self.plan.context)
        seating = self._seating
        try:
            with interrupts_deferred(), self.scheduler.replacing_stages(context):
                self.pipeline.close_stages()
                self.plan, stages, refusal = self.resizer.open_or_less(plan, self.plan)
                self.pipeline.take(stages)
                seating.limits = limits_for(self.plan.stages, self.pipeline, seating.archive)
        finally:
            if not self.pipeline.stages:  # the engine has ended, but what waits in RAM is sound
                seating.archive.close()
        if refusal:
            raise MemoryBudgetError(refusal)

    def _run_round(self) -> None:
        with interrupts_deferred():  # a step that stops half way would end the engine
            self.scheduler.run_round()

    @contextmanager
    def _open(self) -> Iterator[None]:
        with self._turn():
            if self._closed or not self.pipeline.stages:
                raise EskerError("The engine is closed. Load the model again.")
            yield
