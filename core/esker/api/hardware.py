"""Opens the devices that a model might use, and describes them to the planner."""

import logging
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace

from ..device import Device, DeviceInfo
from ..device.bandwidth import Bandwidths, stored_bandwidths
from ..engine.pace import stored_compute, stored_disk_speed
from ..errors import DeviceError, EskerError, MemoryBudgetError, UnavailableError
from ..host.settings import Settings
from ..host.sizes import format_size
from ..placement.budget import budget_of
from ..placement.computer import USUAL_DISK, Candidate, Computer, Speeds
from ..placement.fallback import divide, usable_ops
from ..placement.footprint import ram_room
from ..placement.plan import Helper, Machine, Wishes
from ..tensor import Program
from .devices import (
    HOST_BACKEND,
    DeviceChoice,
    chosen_devices,
    chosen_helper,
    device_options,
    open_device,
    ranked_cards,
    settings_for,
)
from .first_use import open_checked

log = logging.getLogger(__name__)

SMALLEST_BOUND_MODEL = 64 << 20
"""A smaller one lives in a processor's caches, so the machine's speeds are not worth measuring."""


@dataclass(frozen=True, eq=False)
class Used:
    """A stage's device, here or on another PC."""

    choice: DeviceChoice
    candidate: Candidate
    bandwidths: Bandwidths | None

    @property
    def info(self) -> DeviceInfo:
        return self.candidate.machine.device

    def memory_in_use(self) -> int | None:
        return None


@dataclass(frozen=True, eq=False)
class Opened(Used):
    device: Device

    def memory_in_use(self) -> int | None:
        return self.device.memory_in_use()


def wishes_of(settings: Settings) -> Wishes:
    wishes = Wishes(**{name: getattr(settings, name) for name in vars(Wishes())})
    if wishes.kv_place == "auto" and not wishes.context:  # so that a resize shrinks the context
        wishes = replace(wishes, kv_place="device")
    return replace(wishes, vram=None) if settings.vram == "auto" else wishes


class Hardware:
    """Its devices close with `resources`."""

    def __init__(
        self,
        settings: Settings,
        program: Program,
        resources: ExitStack,
        refused: Collection[str],
        tower_bytes: Callable[[Machine], int] | None = None,
    ) -> None:
        """With --backend auto, it takes each card's best driver that works and is not `refused`."""
        self._settings, self._program, self._tower_bytes = settings, program, tower_bytes
        self._closers: dict[Device, ExitStack] = {}
        self._resources, self.threads = resources, device_options(settings).threads
        self._model_bytes = program.expert_bytes + sum(each.nbytes for each in program.weights)
        self.is_auto = (named := chosen_devices(settings))[0].backend == "auto"
        cards = ranked_cards(device_options(settings)) if self.is_auto else []
        has_card = bool(cards) or any(each.backend not in ("auto", HOST_BACKEND) for each in named)
        options = device_options(settings_for(HOST_BACKEND, settings, shared=not has_card))
        self.cpu = resources.enter_context(open_device(DeviceChoice(HOST_BACKEND), options))
        self.had_a_choice = sum(map(len, cards)) > 1

        self.helper: Device | None = None
        if helper := chosen_helper(settings):
            both = self._open(named[0]), self._open(helper, is_helper=True)
            first, second = _sharing_cards(list(both))
            self.opened, self.helper = [_helped(first, second.candidate)], second.device
        elif self.is_auto:
            self.opened = self._working(cards, named[0].budget, refused)
            if not self.opened or not self.opened[0].candidate.wishes.is_for_a_card:
                self.opened.append(self._open(replace(named[0], backend=HOST_BACKEND)))
        else:
            opened = [self._open(choice) for choice in named]
            self.opened = _sharing_ram(_sharing_cards(opened), settings.ram)
        wishes = wishes_of(settings)
        if all(each.device is self.cpu for each in self.opened) and wishes.is_for_a_card:
            log.warning("%s has no memory of its own to budget or cache in.", self.cpu.info.label)

    def computer(self) -> Computer:
        first = self.opened[0]
        ram = first.bandwidths.ram if first.bandwidths else None
        disk, room = None, ram_room(first.candidate.machine, self._settings.ram)
        if self._model_bytes > max(SMALLEST_BOUND_MODEL, room):
            disk = stored_disk_speed(self._program)
        candidates = [each.candidate for each in self.opened]
        cpu = Speeds.of_a_cpu(self.threads, ram)
        return Computer(candidates, cpu, disk or USUAL_DISK, not self.is_auto, self._settings.split)

    def keep_only(self, candidates: Sequence[Candidate]) -> list[Opened]:
        """In that order."""
        by_candidate = {each.candidate: each for each in self.opened}
        for each in self.opened:
            if each.candidate not in candidates and each.device is not self.cpu:
                self._closers[each.device].close()
        return [by_candidate[candidate] for candidate in candidates]

    def _working(
        self, cards: Sequence[Sequence[DeviceChoice]], budget: int | None, refused: Collection[str]
    ) -> list[Opened]:
        """An integrated card has only the RAM to offer, so it never joins another."""
        opened: list[Opened] = []
        for drivers in cards:
            for choice in (each for each in drivers if each.label not in refused):
                with passing_over(choice.label):
                    opened.append(self._open(replace(choice, budget=budget), checks_ops=True))
                    break
        cards_proper = [each for each in opened if each.device.info.kind == "card"]
        return cards_proper or opened[:1]

    def _open(
        self, choice: DeviceChoice, checks_ops: bool = False, is_helper: bool = False
    ) -> Opened:
        settings, device = self._settings, self.cpu
        wishes = replace(wishes_of(settings), vram=None) if is_helper else wishes_of(settings)
        with ExitStack() as closer:
            if choice.backend == HOST_BACKEND:
                machine = Machine.around(device)
                wishes = replace(wishes, ram=_least(choice.budget, wishes.ram))
            else:
                own = settings_for(choice.backend, settings, shared=True)
                device, wrong = open_checked(choice, own, self._program)
                machine = Machine.around(closer.enter_context(device), self.cpu)
                if self._tower_bytes and not is_helper:
                    machine = replace(machine, tower_bytes=self._tower_bytes(machine))
                on_cpu = [*settings.on_cpu, *sorted(wrong)]
                wishes = replace(wishes, vram=_least(choice.budget, wishes.vram), on_cpu=on_cpu)
            if checks_ops:
                divide(self._program, machine, wishes)
            speeds, bandwidths = self._speeds(device, budget_of(machine, wishes))
            self._closers[device] = self._resources.enter_context(closer.pop_all())
        return Opened(choice, Candidate(machine, speeds, wishes), bandwidths, device)

    def _speeds(self, device: Device, budget: int) -> tuple[Speeds, Bandwidths | None]:
        """Before any stage loads, since a first measurement borrows its memory."""
        usual = Speeds.of_a_cpu(self.threads) if device.info.is_host else Speeds.of_a_card()
        room = budget - device.info.overhead
        if min(self._model_bytes, room) < SMALLEST_BOUND_MODEL:
            return usual, None
        if not (found := stored_bandwidths(device, self.threads, room)):
            return usual, None
        speeds = Speeds.of_a_cpu(self.threads, found.ram)
        if found.vram and found.link:
            speeds = Speeds.of_a_card(found.vram, found.link)
        compute = stored_compute(device, self.threads, self._program, room)
        return replace(speeds, compute=compute or speeds.compute), found


@contextmanager
def passing_over(label: str) -> Iterator[None]:
    try:
        yield
    except (UnavailableError, DeviceError) as error:
        log.warning("Not using %s: %s", label, error)


def _least(*sizes: int | None) -> int | None:
    return min((size for size in sizes if size is not None), default=None)


def _helped(opened: Opened, by: Candidate) -> Opened:
    usable = replace(by.machine, supports=usable_ops(by.machine, by.wishes))
    helper = Helper(usable, budget_of(by.machine, by.wishes), by.speeds.bandwidth)
    machine = replace(opened.candidate.machine, helper=helper)
    return replace(opened, candidate=replace(opened.candidate, machine=machine))


def _wishing(opened: Opened, wishes: Wishes) -> Opened:
    return replace(opened, candidate=replace(opened.candidate, wishes=wishes))


def _sharing_ram(opened: list[Opened], ram: int | None) -> list[Opened]:
    """Stages on the CPU that would together exceed `ram` give way in proportion."""
    on_cpu = {each: each.candidate.wishes for each in opened if each.device.info.is_host}
    asked = sum(wishes.ram or 0 for wishes in on_cpu.values())
    if not ram or asked <= ram:
        return opened
    less = {each: replace(w, ram=max(1, (w.ram or 0) * ram // asked)) for each, w in on_cpu.items()}
    return [_wishing(each, less[each]) if each in less else each for each in opened]


def _sharing_cards(opened: list[Opened]) -> list[Opened]:
    """Stages on one card need budgets. Under two drivers they also need segments."""
    result = []
    for each in opened:
        info = each.device.info
        twins = [other for other in opened if other.device.info.card == info.card]
        if len(twins) > 1 and not info.is_host:
            budgets = [twin.candidate.wishes.vram or 0 for twin in twins]
            if not all(budgets):
                raise EskerError(
                    f"{info.label} is named twice. Give each a budget, like {info.label}=4GiB."
                )
            if sum(budgets) > (free := max(twin.device.info.free_memory for twin in twins)):
                raise MemoryBudgetError(
                    f"{info.label} has only {format_size(free)} free. Lower its budgets."
                )
        if any(twin.device.info.backend != info.backend for twin in twins) and not info.is_host:
            if each.candidate.wishes.handoff == "doorbells":
                raise EskerError(
                    f"Two drivers share the card of {info.label}. Leave out --handoff."
                )
            each = _wishing(each, replace(each.candidate.wishes, handoff="segments"))
        result.append(each)
    return result
