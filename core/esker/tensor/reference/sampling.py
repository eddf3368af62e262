"""The choice of a token."""

from typing import Any

import numpy as np

from .. import ops
from .frame import Array, Frame, evaluate


def _gumbel_noise(key: Array, tokens: int) -> Any:
    def mix(h: Any) -> Any:
        h = (h ^ h >> 16) * np.uint32(0x85EBCA6B)
        h = (h ^ h >> 13) * np.uint32(0xC2B2AE35)
        return h ^ h >> 16

    bits = mix(mix(np.arange(tokens, dtype=np.uint32) ^ key[0]) + key[1])
    return -np.log(-np.log(((bits >> 9) + 0.5) / 2**23))


def _sample_row(logits: Array, settings: np.void, adjustments: Array, mask: Array) -> int:
    tokens, divisors = adjustments["token"], adjustments["divisor"]
    before = logits[tokens]
    logits[tokens] = np.where(before > 0, before / divisors, before * divisors)
    logits[tokens] += adjustments["shift"]
    if settings["masked"]:
        allowed = np.unpackbits(mask.view(np.uint8), count=len(logits), bitorder="little")
        logits += np.where(allowed, 0, -np.inf)
    if not np.isfinite(logits.max()):
        return -1
    if settings["temperature"] == 0:
        return int(logits.argmax())

    scores = (logits - logits.max()) / settings["temperature"]
    ranked = np.sort(scores)[::-1]
    if 0 < settings["top_k"] < len(ranked):
        ranked = ranked[ranked >= ranked[settings["top_k"] - 1]]
    floor = ranked[-1]
    if settings["top_p"] < 1:
        mass = np.cumsum(np.exp(ranked))
        floor = ranked[np.searchsorted(mass, settings["top_p"] * mass[-1])]
    floor = max(floor, np.log(settings["min_p"]))
    noisy = scores + _gumbel_noise(settings["key"], len(scores))
    return int(np.where(scores >= floor, noisy, -np.inf).argmax())


@evaluate.register
def _sample(op: ops.Sample, frame: Frame) -> None:
    for row, logits in enumerate(frame.floats(op.logits)):
        settings = frame[op.settings][row].view(ops.SAMPLER)[0]
        adjustments = frame[op.adjustments][row].view(ops.ADJUSTMENT)[: settings["adjustments"]]
        frame[op.out][row] = _sample_row(logits, settings, adjustments, frame[op.masks][row])
