"""Tries each new grammar in a process of its own.

llguidance's limits do not cover all of compiling: a long chain of references overflows its stack,
and a small grammar can take it minutes.
"""

import json
import signal
import subprocess
import sys
from collections.abc import Iterable
from pathlib import Path

from ..errors import EskerError
from .matcher import LIMITS, GrammarError, cause_of
from .recent import Recent

COMPILE_SECONDS = 2.0
"""Of processor time, so that a busy machine refuses no more than a quiet one."""

_WAIT_SECONDS = 60
_STACK_OVERFLOWS = (-signal.SIGSEGV, -signal.SIGABRT, 0xC00000FD)  # the last is Windows'
_CHILD = Path(__file__).with_name("trial_child.py")
_faults = Recent[str](1024, lambda _: 1)


def try_grammar(grammar: str, tags: Iterable[int]) -> None:
    task = {"tags": sorted(tags), "limits": LIMITS, "seconds": COMPILE_SECONDS}
    if fault := _faults.get(json.dumps({**task, "grammar": grammar}), _fault_in):
        raise GrammarError(fault)


def _fault_in(task: str) -> str:
    command = [sys.executable, "-P", str(_CHILD)]
    try:
        child = subprocess.run(
            command, input=task.encode(), capture_output=True, timeout=_WAIT_SECONDS
        )
    except (OSError, subprocess.TimeoutExpired) as error:
        raise EskerError(
            f"The grammar could not be checked ({type(error).__name__}). Try again."
        ) from error
    if child.returncode in _STACK_OVERFLOWS:
        return "its rules nest too deeply"
    if child.returncode:
        raise EskerError(
            f"The grammar's check ended with status {child.returncode}."
            " Try again, or reinstall llguidance."
        )
    return cause_of(json.loads(child.stdout))
