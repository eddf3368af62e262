"""A child process's end of the line to `esker.checks.child`."""

import faulthandler
import json
import os
import signal
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any
from unittest.mock import patch

from esker.checks.child import START_SECONDS, WAITS_IN_A_DEADLINE, Greeting, Message
from esker.device import session
from esker.experts import dispatcher

from .journal import journal


@contextmanager
def impatient(deadline: float) -> Iterator[None]:
    """The engine's own waits end before the case's deadline, and so can say who was late."""
    patience = min(session.PATIENCE, deadline / WAITS_IN_A_DEADLINE)
    with (
        patch.object(session, "PATIENCE", patience),
        patch.object(dispatcher, "PATIENCE", patience),
    ):
        yield


class Line:
    """Takes over the standard streams, so that nothing a driver prints can get into it."""

    def __init__(self) -> None:
        self.request: dict[str, Any] = json.loads(sys.argv[1])
        self._input = os.fdopen(os.dup(0), encoding="utf-8")
        self._output = os.fdopen(os.dup(1), "w", encoding="utf-8")
        os.dup2(2, 1)
        signal.signal(signal.SIGINT, signal.SIG_IGN)  # or Ctrl-C could pass for a crash
        faulthandler.enable(all_threads=False)
        # Its watchdog is a native thread, which a driver that holds the GIL cannot stop.
        faulthandler.dump_traceback_later(START_SECONDS, exit=True)

    def refuse(self, reason: str) -> None:
        self._send(Message(refusal=reason))

    def serve(self, greeting: Greeting, run: Callable[[str], None]) -> None:
        """`run` leaves a case's result in the journal."""
        deadline = self.request["deadline"]
        journal.on_change = lambda result: self._send(Message(result=result))
        faulthandler.cancel_dump_traceback_later()
        self._send(Message(greeting=greeting))
        for line in self._input:
            faulthandler.dump_traceback_later(deadline, exit=True)
            journal.begin(name := json.loads(line))
            with impatient(deadline):
                run(name)
            faulthandler.cancel_dump_traceback_later()
            self._send(Message(result=journal.result, final=True, spent=journal.spent))
        faulthandler.dump_traceback_later(deadline, exit=True)  # closing a driver can hang too

    def _send(self, message: Message) -> None:
        self._output.write(f"\n{message.model_dump_json()}\n")
        self._output.flush()
