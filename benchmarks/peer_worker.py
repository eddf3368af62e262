"""The peer's process: answers each JSON line on standard input with one on standard output."""

import json
import os
import re
import resource
import sys
import time
from pathlib import Path
from typing import Any

import numpy as np

from .llama import Llama, import_bindings, require_a_card
from .workloads import PeerSetting, Steps

WARM_UP_TOKENS = 64


def peak_memory() -> int:
    status = re.search(r"VmHWM:\s+(\d+) kB", Path("/proc/self/status").read_text())
    return 1024 * (int(status[1]) if status else resource.getrusage(resource.RUSAGE_SELF).ru_maxrss)


class Worker:
    """Each public method is a request."""

    def check(self, on_card: bool) -> dict[str, Any]:
        api = import_bindings()
        if on_card:
            require_a_card(api)
        return {}

    def load(
        self, path: str, on_card: bool, host_experts: bool, pins: bool = True
    ) -> dict[str, Any]:
        self._llama = llama = Llama(path, on_card=on_card, host_experts=host_experts, pins=pins)
        architecture = llama.metadata("general.architecture")
        used = int(llama.metadata(f"{architecture}.expert_used_count"))
        return {"routed_share": used / int(llama.metadata(f"{architecture}.expert_count"))}

    def tokenize(self, text: str) -> dict[str, Any]:
        return {"tokens": self._llama.tokenize(text)}

    def time(
        self, tokens: str, steps: dict[str, int], setting: str, context: int, threads: int
    ) -> dict[str, Any]:
        """Leaves the context open, so that the caller can read the driver's count at its peak."""
        llama, counts, ids = self._llama, Steps(**steps), np.fromfile(tokens, "<i4")
        if len(ids) < counts.total:
            raise RuntimeError(f"{tokens} has {len(ids)} tokens, and {counts.total} are needed")
        cache = llama.open(PeerSetting.parse(setting), context=context, threads=threads)

        def step(first: int, count: int = 1) -> int:
            return int(llama.feed(ids[first : first + count]).argmax())

        step(0, min(WARM_UP_TOKENS, counts.prompt))
        step(0)
        llama.forget()

        started = time.perf_counter()
        step(0, counts.prompt)
        prefill_seconds = time.perf_counter() - started
        for position in range(counts.prompt, counts.prompt + counts.warm):
            step(position)
        started = time.perf_counter()
        for position in range(counts.prompt + counts.warm, counts.total):
            step(position)
        decode_seconds = time.perf_counter() - started
        return {
            "prefill_tps": counts.prompt / prefill_seconds,
            "decode_tps": counts.decode / decode_seconds if counts.decode else 0.0,
            "peak_memory": peak_memory(),
            "cache": cache,
        }

    def open(self, setting: str, context: int, threads: int) -> dict[str, Any]:
        self._llama.open(PeerSetting.parse(setting), context=context, threads=threads)
        return {}

    def feed(self, tokens: str, start: int, end: int, at_once: int) -> dict[str, Any]:
        ids, started = np.fromfile(tokens, "<i4"), time.perf_counter()
        for first in range(start, end, at_once):
            self._llama.feed(ids[first : first + at_once]).argmax()
        return {"seconds": time.perf_counter() - started}

    def release(self) -> dict[str, Any]:
        return {"hit_rate": self._llama.close()}

    def score(
        self, tokens: str, logits: str, chunk: int, threads: int, last: int | None = None
    ) -> dict[str, Any]:
        ids = np.fromfile(tokens, "<i4")
        unscored = len(ids) - (last or len(ids))
        self._llama.open(PeerSetting(), context=len(ids), threads=threads, outputs=chunk)
        if unscored:
            self._llama.feed(ids[:unscored])
        rows = [
            self._llama.feed(ids[first : first + chunk], every_row=True).copy()
            for first in range(unscored, len(ids), chunk)
        ]
        np.save(logits, np.concatenate(rows))
        return {}


def main() -> None:
    # Whatever the library prints must not land among the replies.
    replies = os.fdopen(os.dup(1), "w")
    os.dup2(2, 1)
    worker = Worker()
    for line in sys.stdin:
        request = json.loads(line)
        try:
            reply = getattr(worker, request.pop("request"))(**request)
        except (RuntimeError, OSError) as error:
            reply = {"error": str(error)}
        print(json.dumps(reply), file=replies, flush=True)


if __name__ == "__main__":
    main()
