"""Finds and opens the device that the settings name."""

import logging
import re
from collections.abc import Iterable, Iterator
from dataclasses import asdict, dataclass, replace
from typing import Any

from ..device import Backend, Device, DeviceInfo, DeviceOptions
from ..errors import EskerError, UnavailableError
from ..hooks.backends import blaming, count_devices, own_settings
from ..hooks.registry import backends, find_backend
from ..hooks.survey import Sighting, survey
from ..host import usable_cores
from ..host.settings import Settings
from ..host.sizes import parse_size

log = logging.getLogger(__name__)

HOST_BACKEND = "cpu"


@dataclass(frozen=True)
class DeviceChoice:
    backend: str
    index: int = 0
    budget: int | None = None

    @property
    def label(self) -> str:
        return f"{self.backend}:{self.index}"


def chosen_devices(settings: Settings) -> list[DeviceChoice]:
    choices = [_parse(text, settings) for text in settings.device] or [
        DeviceChoice(settings.backend)
    ]
    if len(choices) > 1 and any(choice.backend == "auto" for choice in choices):
        raise EskerError("auto cannot be one of several devices. Name each, like cuda:0.")
    if settings.split and (len(settings.split) != len(choices) or choices[0].backend == "auto"):
        raise EskerError("--split needs a count of layers for each --device. Name the devices.")
    return choices


def chosen_helper(settings: Settings) -> DeviceChoice | None:
    if settings.helper is None:
        return None
    helper = _parse(settings.helper, settings.model_copy(update={"backend": "auto"}))
    backends = [choice.backend for choice in (*chosen_devices(settings), helper)]
    if len(backends) > 2 or {"auto", HOST_BACKEND} & set(backends) or settings.ray:
        raise EskerError(
            "A helper is a card beside one other. Name both, like --device cuda:0 --helper sycl:0."
        )
    if settings.reproducible:
        raise EskerError("Two cards differ in their last bits. Drop --helper or --reproducible.")
    return helper


def chosen_vision_device(settings: Settings) -> DeviceChoice:
    text = settings.vision_device or HOST_BACKEND
    choice = _parse(text, settings.model_copy(update={"backend": "auto"}))
    if choice.backend == "auto" or choice.budget:
        raise EskerError(f"--vision-device cannot be {text!r}. Name one device, like cuda:0.")
    find_device(choice)
    return choice


def check_devices(settings: Settings) -> None:
    for choice in (*chosen_devices(settings), chosen_helper(settings)):
        if choice and choice.backend != "auto":
            find_device(choice)


def _parse(text: str, settings: Settings) -> DeviceChoice:
    match = re.fullmatch(r"([\w-]+)(?::(\d{1,9}))?(?:=(.+))?", text)
    if not match or (match[1] == "auto" and match[2]):
        raise EskerError(f"{text!r} is no device. Write it like cuda:0=8GiB.")
    if settings.backend not in ("auto", match[1]):
        raise EskerError(f"--backend {settings.backend} contradicts --device. Give only one.")
    try:
        budget = parse_size(match[3]) if match[3] else None
    except ValueError as error:
        raise EskerError(f"{text}: {error}.") from None
    if budget == 0:  # on the CPU it would pass for no budget
        raise EskerError(f"{text} has a budget of nothing. Write it like cuda:0=8GiB.")
    return DeviceChoice(match[1], int(match[2] or 0), budget)


def device_options(settings: Settings) -> DeviceOptions:
    return DeviceOptions(settings.threads or usable_cores(), settings.option)


def settings_for(backend: str, settings: Settings, shared: bool) -> Settings:
    return settings.model_copy(update={"option": own_settings(backend, settings.option, shared)})


def find_device(choice: DeviceChoice) -> Backend:
    backend = find_backend(choice.backend)
    if choice.index >= (count := count_devices(backend)):
        raise UnavailableError(
            f"There is no {backend.name}:{choice.index}, only {count} such devices."
            " See `esker devices`."
        )
    return backend


def open_device(choice: DeviceChoice, options: DeviceOptions) -> Device:
    """For auto, the best."""
    if choice.backend == "auto":
        choice = [*ranked_cards(options), [DeviceChoice(HOST_BACKEND)]][0][0]
    backend = find_device(choice)
    with blaming(backend):
        return backend.open(choice.index, options)


def ranked_cards(options: DeviceOptions) -> list[list[DeviceChoice]]:
    """The best first, each as its drivers offer it."""
    sightings = survey((each for each in backends().values() if each.priority > 0), options)
    cards = [card for card in _by_card(sightings) if card[0].kind != "processor"]
    cards.sort(key=lambda card: (card[0].kind != "card", -max(i.free_memory for i in card)))
    best = find_backend(cards[0][0].backend).priority if cards else 0
    for each in sightings:
        if each.reason:
            outranks = find_backend(each.backend).priority >= best
            level = logging.WARNING if outranks else logging.INFO
            log.log(level, "Not using %s: %s", each.label, each.reason)
    return [[DeviceChoice(info.backend, info.index) for info in card] for card in cards]


def _by_card(sightings: Iterable[Sighting]) -> list[list[DeviceInfo]]:
    """Each card as its drivers see it, the preferred one first."""
    known = backends()
    cards: dict[str, list[DeviceInfo]] = {}
    for each in sorted(sightings, key=lambda each: -known[each.backend].priority):
        if each.info:
            info = replace(each.info, backend=each.backend, index=each.index or 0)
            cards.setdefault(info.card, []).append(info)
    return list(cards.values())


def describe_devices(options: DeviceOptions) -> Iterator[dict[str, Any]]:
    """A card is described once. Its other drivers say which it is the same as."""
    sightings = survey(backends().values(), options)
    same_as = {info.label: card[0].label for card in _by_card(sightings) for info in card[1:]}
    for each in sightings:
        entry: dict[str, Any] = {"backend": each.backend}
        if each.index is not None:
            entry["device"] = each.label
        entry |= {"available": bool(each.info), "reason": each.reason}
        if each.label in same_as:
            entry["same_as"] = same_as[each.label]
        elif info := each.info:
            entry |= {"name": info.name, "driver": info.driver, "identity": info.identity}
            entry |= asdict(each.status)
            if each.status.free_memory is None:
                entry["free_memory"] = info.free_memory
        yield entry
