"""The speed that the hardware would allow if moving the weights were the only cost."""

import threading
import time
from dataclasses import dataclass

import numpy as np

from .workloads import GIB


@dataclass(frozen=True)
class Bandwidths:
    """Bytes per second. The last two are None without a card."""

    ram: float
    vram: float | None = None
    link: float | None = None


def measure_ram_bandwidth(threads: int) -> float:
    parts = [np.ones(2 * GIB // 4 // threads, np.int32) for _ in range(threads)]
    fastest = float("inf")
    for _ in range(5):
        readers = [threading.Thread(target=part.max) for part in parts]  # numpy drops the GIL
        started = time.perf_counter()
        for reader in readers:
            reader.start()
        for reader in readers:
            reader.join()
        fastest = min(fastest, time.perf_counter() - started)
    return sum(part.nbytes for part in parts) / fastest


def decode_limit(token_bytes: dict[str, int], hit_rate: float, speeds: Bandwidths) -> float:
    """Tokens per second. On a card, misses take the link and the CPU at once."""
    total = token_bytes["dense"] + token_bytes["experts"] + token_bytes["kv"]
    if speeds.vram is None or speeds.link is None:
        return speeds.ram / total
    missed = (1 - hit_rate) * token_bytes["experts"]
    return 1 / ((total - missed) / speeds.vram + missed / (speeds.link + speeds.ram))


def prefill_limit(prompt: int, expert_bytes: float, budget: int, link: float) -> float | None:
    """Tokens per second, if the experts that cannot fit the card cross the link once."""
    return prompt * link / (expert_bytes - budget) if expert_bytes > budget else None
