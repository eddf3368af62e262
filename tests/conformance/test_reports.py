"""What counts as a regression, and what a report must not give away."""

import pytest

from esker.checks.compare import regressions
from esker.checks.report import Report, Selection
from esker.checks.results import Result, Timing, impersonal


def report(card="A", only=(), **cases):
    def result(name, state):
        if isinstance(state, str):
            return Result(name=name, outcome=state)
        best, median, spread = state
        return Result(
            name=name, timing=Timing(best=best, median=median, spread=spread, bandwidth=1)
        )

    results = [result(*item) for item in cases.items()]
    return Report(backend="b", device={"name": card}, selection=Selection(only=only), cases=results)


@pytest.mark.parametrize(
    ("old", "new", "kind"),
    [
        ("passed", "passed", None),
        ("passed", "failed", "wrong"),
        ("passed", "hung", "wrong"),
        ("passed", "not run", "wrong"),
        ("unsupported", "crashed", "wrong"),
        ("passed", "unsupported", "missing"),
        ("failed", "crashed", None),
        ("not run", "failed", "wrong"),
        ("not run", "not run", None),
        ("failed", "passed", None),
        ("unsupported", "unsupported", None),
        ((1.0, 1.05, 0.02), (1.2, 1.9, 0.3), None),
        ((1.0, 1.05, 0.02), (1.3, 1.3, 0.0), "slower"),
        ((1.0, 1.05, 0.5), (1.3, 1.3, 0.0), None),
        ((1.0, 1.05, 0.5), (2.0, 2.0, 0.0), "slower"),
    ],
)
def test_what_is_a_regression(old, new, kind):
    changes = regressions(report(x=old), report(x=new))
    assert [change.kind for change in changes] == ([kind] if kind else [])


def test_a_case_that_is_gone_is_missing_unless_it_was_left_out():
    old = report(x="passed", y="passed")
    [change] = regressions(old, report(x="passed"))
    assert (change.name, change.kind) == ("y", "missing")
    assert not regressions(old, report(only=["x"], x="passed"))


def test_speeds_of_two_cards_are_not_compared():
    assert not regressions(report(x=(1, 1, 0)), report("B", x=(9, 9, 0)))


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("in /srv/ann/esker/dot.h:3: error", "in dot.h:3: error"),
        ("no '/home/Ann Lee/x/k.cu' here", "no 'k.cu' here"),
        ("in /home/Ann Lee", "in ~"),
        (r"C:\Users\ann\k.cu failed", "k.cu failed"),
        ("1/2 of 300 GB/s\n\x1b[2J", "1/2 of 300 GB/s ?[2J"),
    ],
)
def test_a_reason_names_no_folder(text, expected, monkeypatch):
    monkeypatch.setenv("HOME", "/home/Ann Lee")
    assert impersonal(text) == expected
