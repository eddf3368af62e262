"""The engines' processes. Every wait for one has a deadline."""

import json
import os
import select
import subprocess
import sys
from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

ROOT = Path(__file__).resolve().parent.parent


class BenchmarkError(Exception):
    """The measurement cannot go on. The message says why."""


def spawn(command: Sequence[object], **variables: str) -> "subprocess.Popen[str]":
    search_path = os.pathsep.join(filter(None, [str(ROOT), os.environ.get("PYTHONPATH")]))
    try:
        return subprocess.Popen(
            [str(part) for part in command],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            text=True,
            env={**os.environ, "PYTHONPATH": search_path, **variables},
        )
    except OSError as error:
        raise BenchmarkError(f"cannot start {command[0]}: {error.strerror}") from error


def run(
    command: Sequence[object],
    deadline: float,
    started: Callable[[int], None] = lambda pid: None,
    **variables: str,
) -> str:
    """The command's standard output. `started` is told its process id."""
    name = " ".join(map(str, command))
    with spawn(command, **variables) as process:
        try:
            started(process.pid)
            output, _ = process.communicate(timeout=deadline)
        except subprocess.TimeoutExpired:
            raise BenchmarkError(f"`{name}` took over {deadline:g} s; raise --deadline") from None
        finally:
            process.kill()
    if process.returncode:
        raise BenchmarkError(f"`{name}` ended with status {process.returncode}")
    return output


def esker_command(*arguments: object) -> list[object]:
    return [sys.executable, "-m", "esker", *arguments]


class PeerProcess:
    """llama.cpp in a process of its own, asked for one thing at a time."""

    def __init__(self, python: str, deadline: float) -> None:
        self._process = spawn([python, "-m", "benchmarks.peer_worker"])
        self._deadline = deadline
        self.pid = self._process.pid

    def ask(self, request: str, **arguments: object) -> dict[str, Any]:
        requests, replies = self._process.stdin, self._process.stdout
        assert requests and replies
        with suppress(BrokenPipeError):  # the empty reply below reports it
            print(json.dumps({"request": request, **arguments}), file=requests, flush=True)
        if not select.select([replies], [], [], self._deadline)[0]:
            raise BenchmarkError(f"llama.cpp took over {self._deadline:g} s; raise --deadline")
        line = replies.readline()
        if not line:
            raise BenchmarkError(f"llama.cpp's process died during {request!r}")
        reply: dict[str, Any] = json.loads(line)
        if "error" in reply:
            raise BenchmarkError(f"llama.cpp: {reply['error']}")
        return reply

    def close(self) -> None:
        self._process.kill()
        self._process.communicate(timeout=self._deadline)
