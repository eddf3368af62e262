"""A server in a process of its own, timed by its clients' clock."""

import json
import os
import re
import subprocess
import sys
import time
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager
from dataclasses import dataclass
from http.client import HTTPConnection, HTTPException
from pathlib import Path

import numpy as np

from .children import ROOT, BenchmarkError
from .streamed_server import STREAM_VARIABLE

_LAUNCH = "from benchmarks.streamed_server import launch; launch()"
_LOG_LINES = 30


@dataclass(frozen=True)
class Ask:
    """A stretch of the stream as the prompt, and so many of the next tokens as the reply."""

    start: int
    prompt: int
    reply: int


@dataclass(frozen=True)
class Timed:
    seconds: float
    """From before the first request to the last byte of the last."""
    cached: list[int]


class Served:
    def __init__(self, pid: int, port: int, tokens: Path, deadline: float) -> None:
        self.pid, self.port, self._deadline = pid, port, deadline
        self._stream: list[int] = np.fromfile(tokens, "<i4").tolist()

    def time(self, asks: Sequence[Ask]) -> Timed:
        """Each has a client of its own, and they start together."""
        with ThreadPoolExecutor(len(asks)) as clients:
            started = time.perf_counter()
            cached = list(clients.map(self._stream_reply, asks))
            return Timed(time.perf_counter() - started, cached)

    def _stream_reply(self, ask: Ask) -> int:
        end = ask.start + ask.prompt
        request = {
            "prompt": self._stream[ask.start : end],
            "seed": end,
            "max_tokens": ask.reply,
            "temperature": 0,
            "ignore_eos": True,
            "stream": True,
            "stream_options": {"include_usage": True},
        }
        kind = {"Content-Type": "application/json"}
        try:
            with closing(HTTPConnection("127.0.0.1", self.port, timeout=self._deadline)) as http:
                http.request("POST", "/v1/completions", json.dumps(request), kind)
                *_, last = (line for line in http.getresponse() if b"{" in line)
        except (OSError, HTTPException, ValueError) as error:
            raise BenchmarkError(f"the server did not answer: {error!r}") from error
        answer = json.loads(last.removeprefix(b"data: "))
        if (answer.get("usage") or {}).get("completion_tokens") != ask.reply:
            raise BenchmarkError(f"the server's reply ended with {answer}")
        return int(answer["usage"]["prompt_tokens_details"]["cached_tokens"])


@contextmanager
def serving(arguments: Sequence[object], tokens: Path, deadline: float) -> Iterator[Served]:
    """It starts with no parked conversation and no expert profile, and leaves none."""
    log = tokens.with_name("server.log")
    options = ["--host", "127.0.0.1", "--port", 0, "--park-disk", 0, *arguments]
    variables = {
        "PYTHONPATH": os.pathsep.join(filter(None, [str(ROOT), os.environ.get("PYTHONPATH")])),
        "ESKER_CONFIG": os.devnull,
        "ESKER_API_KEY": "",
        "ESKER_CACHE_PROFILE": "false",
        STREAM_VARIABLE: str(tokens),
    }
    command = [sys.executable, "-c", _LAUNCH, "serve", *map(str, options)]
    with log.open("w") as output:
        process = subprocess.Popen(command, env=os.environ | variables, stderr=output)
    try:
        yield Served(process.pid, _port_when_ready(process, log, deadline), tokens, deadline)
    except BenchmarkError as error:  # the log is about to go with its folder
        said = "".join(f"\n  {line}" for line in log.read_text().splitlines()[-_LOG_LINES:])
        raise BenchmarkError(f"{error}{said}") from error
    finally:
        process.terminate()
        try:
            process.wait(deadline)
        finally:
            process.kill()


def _port_when_ready(process: "subprocess.Popen[bytes]", log: Path, deadline: float) -> int:
    until = time.monotonic() + deadline
    while not (ready := re.search(r"Ready at http://[\d.]+:(\d+):", log.read_text())):
        if process.poll() is not None:
            raise BenchmarkError("the server did not start")
        if time.monotonic() > until:
            raise BenchmarkError(f"the server took over {deadline:g} s to load; raise --deadline")
        time.sleep(0.1)
    return int(ready[1])
