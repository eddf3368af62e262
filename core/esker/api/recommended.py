"""The sampling that a model's makers recommend."""

import logging
from collections.abc import Mapping
from typing import Any

from ..engine.sampling import Sampling
from ..errors import EskerError
from ..formats import ModelFile
from ..formats.sampling_keys import SAMPLING_KEYS
from ..hooks.registry import find_architecture

log = logging.getLogger(__name__)


class RecommendedSampling:
    def __init__(self, file: ModelFile) -> None:
        self._architecture = find_architecture(file)
        self._in_file = _read(file)

    def for_reply(self, thinking: bool | None) -> Mapping[str, Any]:
        """`thinking` is None for a model that never thinks."""
        usual, brief = self._architecture.sampling, self._architecture.non_thinking_sampling
        if thinking is None:
            return {**(brief or usual), **self._in_file}
        if thinking or not brief:
            return {**usual, **self._in_file}
        return {**self._in_file, **brief}  # the file's values are meant for thinking


def _read(file: ModelFile) -> dict[str, Any]:
    found = {}
    for option, key in SAMPLING_KEYS.items():
        if key in file.metadata:
            try:
                Sampling(**{option: file.metadata[key]})
            except EskerError as error:
                log.info("%s: %s is passed over: %s", file.path, key, error)
            else:
                found[option] = file.metadata[key]
    return found
