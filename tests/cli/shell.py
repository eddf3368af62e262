"""Runs the command line's own `main` in this process, which is quicker than starting another."""

import io
import json
import logging
import sys
from contextlib import redirect_stderr, redirect_stdout
from dataclasses import dataclass

import pytest

from esker.cli import main

ON_CPU = ("--backend", "cpu", "--threads", 1)


@dataclass
class Outcome:
    status: int
    stdout: str
    stderr: str

    @property
    def report(self):
        assert self.status == 0, self.stderr
        return json.loads(self.stdout, parse_constant=pytest.fail)

    def assert_refused(self, *phrases):
        """One line of at least two sentences: the cause and the remedy."""
        assert self.status and not self.stdout
        [line] = self.stderr.splitlines()
        assert line.startswith("esker: ") and line.isprintable() and len(line) < 700
        assert ". " in line and line.endswith((".", "?"))
        for phrase in phrases:
            assert phrase in line


def esker(*words, stdin=b"", terminal=False):
    source = io.TextIOWrapper(io.BytesIO(stdin), "utf-8")
    source.isatty = lambda: terminal
    out, err = io.StringIO(), io.StringIO()
    with pytest.MonkeyPatch.context() as patch, redirect_stdout(out), redirect_stderr(err):
        patch.setattr(sys, "argv", ["esker", *map(str, words)])
        patch.setattr(sys, "stdin", source)
        patch.setattr(logging.root, "handlers", [])
        with pytest.raises(SystemExit) as leaving:
            main()
    return Outcome(leaving.value.code, out.getvalue(), err.getvalue())
