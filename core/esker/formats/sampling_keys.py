"""Where GGUF keeps recommended sampling, and how a checkpoint's gets there."""

from pathlib import Path
from typing import Any

import numpy as np

from .checkpoint import read_config

SAMPLING_KEYS = {
    "temperature": "general.sampling.temp",
    "top_k": "general.sampling.top_k",
    "top_p": "general.sampling.top_p",
    "min_p": "general.sampling.min_p",
    "repeat_penalty": "general.sampling.penalty_repeat",
    "penalty_window": "general.sampling.penalty_last_n",
}
"""By esker's names for the options."""


def sampling_metadata(folder: Path) -> dict[str, Any]:
    path = folder / "generation_config.json"
    if not path.exists():
        return {}
    config = read_config(path)
    names = {name: name for name in ("temperature", "top_p", "min_p")}
    metadata: dict[str, Any] = {
        SAMPLING_KEYS[option]: config.number(name)
        for option, name in (names | {"repeat_penalty": "repetition_penalty"}).items()
        if name in config.metadata
    }
    if "top_k" in config.metadata:  # other engines write -1 for "all"
        metadata[SAMPLING_KEYS["top_k"]] = np.int32(np.clip(config.number("top_k"), 0, 2**31 - 1))
    return metadata
