"""One child process that runs cases, and what it says.

The child gets its request as JSON in its first argument. It writes a Message on each line of its
standard output, and reads the name of a case from each line of its input until that ends.
"""

import json
import os
import queue
import re
import signal
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Mapping
from contextlib import suppress
from typing import IO, Any

from pydantic import BaseModel, ValidationError

from ..errors import UnavailableError
from .results import Outcome, Result, impersonal

START_SECONDS = 120.0
WAITS_IN_A_DEADLINE = 3
"""A wait for the device may take a third of it. The rest is for compiling."""
_GRACE_SECONDS = 5.0
"""A child ends itself at its deadline, saying where it was. This much later it is killed."""
_ENDED_FROM_OUTSIDE = (9, 15)  # SIGKILL and SIGTERM
_LOG_BYTES = 1 << 16
_FRAME = re.compile(r'File "(?:.*[/\\])?(.+)", line (\d+) in (\S+)')


class Planned(BaseModel):
    name: str
    family: str = ""
    """Cases of one family differ only in their parameters."""
    alone: bool = False
    """It needs the device to itself."""


class Greeting(BaseModel):
    cases: list[Planned]
    device: dict[str, Any] = {}


class Message(BaseModel):
    greeting: Greeting | None = None
    refusal: str | None = None
    """Why there is nothing to test."""
    result: Result | None = None
    final: bool = False
    spent: bool = False
    """The case may have left the driver in a bad way, so the next needs a new process."""


class Child:
    def __init__(self, module: str, request: Mapping[str, Any], deadline: float) -> None:
        self._deadline = deadline
        self._log = tempfile.TemporaryFile()  # noqa: SIM115
        self._messages: queue.SimpleQueue[Message | None] = queue.SimpleQueue()
        self._process = subprocess.Popen(
            [sys.executable, "-P", "-m", module, json.dumps({**request, "deadline": deadline})],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=self._log,
        )
        self.usable = True
        threading.Thread(target=self._listen, args=[self._process.stdout], daemon=True).start()

    def greeting(self) -> Greeting:
        started = time.monotonic()
        message = self._receive(started + START_SECONDS)
        if message and message.greeting:
            return message.greeting
        if message and message.refusal:
            raise UnavailableError(impersonal(message.refusal))
        _, reason = self._post_mortem(started, START_SECONDS)
        raise UnavailableError(
            f"No case could run, since the process that opens the device {impersonal(reason)}."
            " Check the driver, and see `esker devices`."
        )

    def run(self, name: str) -> Result:
        started, result = time.monotonic(), Result(name=name)
        assert self._process.stdin
        with suppress(OSError, ValueError):  # it died, which the wait below finds
            self._process.stdin.write(f"{json.dumps(name)}\n".encode())
            self._process.stdin.flush()
        while (message := self._receive(started + self._deadline)) and message.result:
            result = message.result
            if message.final:
                self.usable = not message.spent
                break
        else:
            outcome, reason = self._post_mortem(started, self._deadline)
            result.end(outcome, " ".join([*list(result.ops)[-1:], reason]))
        result.seconds = round(time.monotonic() - started, 3)
        return result

    def kill(self) -> None:
        self.usable = False
        self._process.kill()

    def close(self) -> None:
        assert self._process.stdin
        with suppress(OSError):
            self._process.stdin.close()
        self._end()
        self._log.close()

    def _listen(self, output: IO[bytes]) -> None:
        with output:
            for line in output:
                with suppress(ValidationError):  # something printed before the child took over
                    self._messages.put(Message.model_validate_json(line))
        self._messages.put(None)

    def _receive(self, until: float) -> Message | None:
        try:
            return self._messages.get(timeout=max(0, until + _GRACE_SECONDS - time.monotonic()))
        except queue.Empty:
            self.kill()
            return None

    def _end(self) -> None:
        """A process that is stuck in its driver may outlive even a kill, and is then left."""
        for _ in range(2):
            with suppress(subprocess.TimeoutExpired):
                self._process.wait(_GRACE_SECONDS)
            self.kill()

    def _post_mortem(self, started: float, deadline: float) -> tuple[Outcome, str]:
        hung = time.monotonic() - started >= deadline
        self._end()
        self._log.seek(max(0, self._log.seek(0, os.SEEK_END) - _LOG_BYTES))
        log = self._log.read().decode(errors="replace")
        if hung:
            return Outcome.HUNG, f"did not return in {deadline:g} s{_whereabouts(log)}"
        status = self._process.returncode or 0
        if -status in _ENDED_FROM_OUTSIDE:
            return Outcome.NOT_RUN, "was ended from outside, perhaps for lack of memory"
        cause = signal.strsignal(-status) if status < 0 else f"status {status}"
        last_words = "".join(f": {line}" for line in log.strip().splitlines()[-1:])
        return Outcome.CRASHED, f"crashed ({cause}){_whereabouts(log) or last_words}"


def _whereabouts(log: str) -> str:
    """The innermost calls in faulthandler's dump, where the main thread comes last."""
    _, found, stack = log.rpartition("(most recent call first):")
    calls = [f"{name} ({file}:{line})" for file, line, name in _FRAME.findall(stack)[:2]]
    return f", in {' from '.join(calls)}" if found and calls else ""
