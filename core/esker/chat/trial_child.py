"""Compiles one grammar, and prints what is wrong with it. It runs as a script, to start quickly."""

import json
import os
import sys
import threading
import time
from typing import Any

from llguidance import LLMatcher, LLParserLimits, LLTokenizer, TokenizerWrapper

_STACK_BYTES = 1 << 20  # less than any thread that compiles it again


class _Bytes:
    """Stands in for the model's vocabulary, with its tags where they are, and a token a byte."""

    bos_token_id = None

    def __init__(self, tags: list[int]) -> None:
        self._first_byte = max(tags, default=-1) + 1
        self.tokens = [b""] * self._first_byte + [bytes([byte]) for byte in range(256)]
        self.eos_token_id = len(self.tokens)
        self.tokens.append(b"")
        for token in (*tags, self.eos_token_id):
            self.tokens[token] = b"\xff<%d>" % token

    def __call__(self, text: bytes) -> list[int]:
        return [self._first_byte + byte for byte in text]


def _compile(task: dict[str, Any], vocabulary: LLTokenizer, faults: list[str]) -> None:
    limits = LLParserLimits(**task["limits"])
    matcher = LLMatcher(vocabulary, task["grammar"], log_level=0, limits=limits)
    matcher.compute_bitmask()
    faults.append(matcher.get_error())


def main() -> None:
    task = json.load(sys.stdin)
    vocabulary = LLTokenizer(TokenizerWrapper(_Bytes(task["tags"])), slices=[])
    faults: list[str] = []
    threading.stack_size(_STACK_BYTES)
    thread = threading.Thread(target=_compile, args=(task, vocabulary, faults))
    deadline = time.process_time() + task["seconds"]
    thread.start()
    while thread.is_alive() and time.process_time() < deadline:
        thread.join(0.02)
    late = f"it takes more than {task['seconds']:g} seconds to compile"
    print(json.dumps(faults[0] if faults else late), flush=True)
    os._exit(0)  # the thread cannot be stopped


if __name__ == "__main__":
    main()
