import sys
from types import SimpleNamespace

from scripts.check import failures, plan, run_steps


def pytest_runs(arguments):
    return [command[1:] for command in plan(arguments).values() if command[0] == "pytest"]


def test_options_reach_every_run_of_pytest(tmp_path, monkeypatch):
    (tmp_path / "cache").mkdir()
    monkeypatch.chdir(tmp_path)
    assert pytest_runs(["-k", "cache"]) == [
        ["-k", "cache", "tests", "--ignore=tests/server", "--ignore=tests/ray"],
        ["-k", "cache", "tests/server", "tests/ray"],
        ["-k", "cache", "conformance", "--backend", "cpu"],
        ["-k", "cache", "conformance", "--backend", "opencl"],
    ]


def test_full_clears_the_marker_filter():
    assert {tuple(run[:2]) for run in pytest_runs(["--full"])} == {("-m", "")}


def test_only_full_checks_sycl_and_at_every_lane_count():
    assert not any("sycl" in command for command in plan([]).values())
    runs = [command for command in plan(["--full"]).values() if "sycl" in command]
    lanes = [[word for word in run if "lanes" in word] for run in runs]
    assert lanes == [[], ["--option=lanes=32"], ["--option=lanes=64"]]
    assert ["-m", "", "-x", "conformance", "--backend", "sycl"] in pytest_runs(["--full", "-x"])


def test_a_path_is_relative_to_the_caller_and_runs_alone(tmp_path, monkeypatch):
    (tmp_path / "test_a.py").touch()
    monkeypatch.chdir(tmp_path)
    assert plan(["test_a.py::test_b"]) == {"pytest": ["pytest", f"{tmp_path}/test_a.py::test_b"]}


def test_a_run_without_tests_fails_unless_a_filter_left_others():
    steps = {"lint": ["ruff"], "a": ["pytest"], "b": ["pytest"]}
    assert failures(steps, {"lint": 0, "a": 0, "b": 5}, filtered=True) == []
    assert failures(steps, {"lint": 0, "a": 0, "b": 5}, filtered=False) == ["b"]
    assert failures(steps, {"lint": 1, "a": 5, "b": 5}, filtered=True) == ["lint", "a", "b"]


def test_steps_run_side_by_side_and_their_output_does_not_mix(tmp_path, capfd):
    def meeting(own, other, status):
        waits = f"while not os.path.exists({str(tmp_path / other)!r}): time.sleep(0.01)"
        arrives = f"print({own!r}, flush=True); open({str(tmp_path / own)!r}, 'w')"
        bounded = "import os, signal, time; signal.alarm(60)"
        return ["python", "-c", f"{bounded}; {arrives}\n{waits}\nprint({own!r}); exit({status})"]

    steps = {"first": meeting("a", "b", 0), "second": meeting("b", "a", 3)}
    outcomes = run_steps(SimpleNamespace(program=lambda _: sys.executable), steps)
    assert [outcome.status for outcome in outcomes.values()] == [0, 3]
    assert capfd.readouterr().out.split() == ["==", "first", "a", "a", "==", "second", "b", "b"]
