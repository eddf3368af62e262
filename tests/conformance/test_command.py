"""`esker conformance` as a user runs it, on a card with planted faults."""

import json
import signal
import subprocess
import sys
import time
from contextlib import suppress
from functools import partial
from pathlib import Path
from types import SimpleNamespace

import psutil
import pytest

from esker_conformance.tiny_flash import flash_file
from tests.api.rig import save
from tests.cli.shell import esker

ONE_MATMUL = "test_matmul and -1-False"
PLANTED = {
    "Q8_0": ("scale", "failed", "MatMul Q8_0 is wrong in row 0: an error of 1.0e-02"),
    "Q4_0": ("overrun", "failed", "a write past an output of MatMul Q4_0"),
    "Q4_K": ("unwritten", "failed", "MatMul Q4_K left a value unwritten"),
    "F16": ("segfault", "crashed", "MatMul F16 crashed (Segmentation fault), in string_at"),
    "BF16": ("hang", "hung", "MatMul BF16 did not return in 6 s, in never_return"),
    "Q5_K": ("lost", "failed", "DeviceError: The card was lost"),
}


def command(path, *words, faults=()):
    options = [f"--option={name}={fault}" for name, fault in dict(faults).items()]
    start = [sys.executable, "-m", "esker", "conformance", "--backend", "faulty", "--report", path]
    return [*map(str, [*start, *options, *words])]


def conformance(path, *words, **faults):
    done = subprocess.run(
        command(path, *words, **faults), capture_output=True, text=True, timeout=900
    )
    report = json.loads(path.read_text()) if path.exists() else {"cases": []}
    cases = {case["name"].partition("::")[2]: case for case in report["cases"]}
    return SimpleNamespace(**vars(done), report=report, cases=cases, path=path)


def of_kind(run, kind):
    [case] = [case for name, case in run.cases.items() if name.endswith(f"-1-False-{kind}]")]
    return case


@pytest.fixture(scope="module")
def planted(tmp_path_factory, _faulty_backend_installed):
    faults = {f"MatMul {kind}": fault for kind, (fault, *_) in PLANTED.items()}
    faults |= {"doorbells": "lost", "MatMul Q5_0": "absent"}
    only = ["--only", ONE_MATMUL, "--only", "test_expert_op and 0.4-doorbells", "--skip", "IQ"]
    path = tmp_path_factory.mktemp("planted") / "report.json"
    return conformance(path, *only, "--deadline", 6, "--jobs", 2, faults=faults)


@pytest.mark.parametrize("kind", PLANTED)
def test_a_planted_fault_is_caught_and_named(planted, kind):
    _, outcome, reason = PLANTED[kind]
    case = of_kind(planted, kind)
    assert case["outcome"] == outcome and case["reason"].startswith(reason)
    assert reason in planted.stdout and reason in planted.path.with_suffix(".md").read_text()


def test_a_lost_doorbell_is_caught_and_named(planted):
    [case] = [case for name, case in planted.cases.items() if "doorbells" in name]
    assert case["outcome"] == "failed"
    assert "faulty:0 did not reach the experts of layer 0 in time" in case["reason"]


def test_the_run_goes_on_and_counts_truly(planted):
    report = planted.report
    assert planted.returncode == 1 and report["complete"]
    assert report["failed"] == len(PLANTED) + 1
    assert of_kind(planted, "Q5_0")["outcome"] == "unsupported"
    assert report["passed"] + report["failed"] + report["unsupported"] == len(report["cases"])
    after_the_lost_card = of_kind(planted, "Q6_K")
    assert after_the_lost_card["outcome"] == "passed"
    assert 0 < after_the_lost_card["ops"]["MatMul Q6_K"]["error"] < 1e-5
    assert not any("IQ" in name for name in planted.cases)


def test_the_report_names_the_card_and_nobody_else(planted):
    markdown = planted.path.with_suffix(".md").read_text()
    assert planted.report["device"]["name"] == "Faulty | `card`"
    assert "| `name` | `Faulty \\| 'card'` |" in markdown
    assert planted.report["machine"]["faulty_backend"] == "1"
    for text in (markdown, planted.path.read_text()):
        assert str(Path.cwd()) not in text and str(planted.path.parent.parent) not in text


@pytest.mark.slow
def test_a_device_that_crashes_as_it_opens_cannot_be_tested(tmp_path):
    run = conformance(tmp_path / "r.json", faults={"open": "segfault"})
    assert run.returncode == 125 and not run.stdout
    assert "Segmentation fault" in run.stderr and len(run.stderr.splitlines()) == 1


@pytest.mark.slow
@pytest.mark.parametrize(
    ("words", "phrase"),
    [
        (["--device", "faulty:1"], "There is no faulty:1"),
        (["--only", "nothing_is_called_so"], "No case has those words"),
        (["--skip", "(("], "no expression"),
    ],
)
def test_nothing_to_test_is_no_pass(tmp_path, words, phrase):
    run = conformance(tmp_path / "r.json", *words)
    assert run.returncode == 125 and phrase in run.stderr and not run.stdout


@pytest.mark.slow
def test_unsupported_alone_is_no_pass(tmp_path):
    only = f"{ONE_MATMUL} and Q8_0"
    run = conformance(tmp_path / "r.json", "--only", only, faults={"MatMul Q8_0": "absent"})
    assert (run.returncode, run.report["passed"], run.report["unsupported"]) == (125, 0, 1)


@pytest.mark.parametrize(
    ("content", "phrase"),
    [
        (None, "No such file"),
        ("{", "not JSON"),
        ("[]", "no conformance report"),
        ('{"version": 1, "backend": "cpu", "cases": [{}]}', "no conformance report"),
        ('{"version": 2}', "Update esker"),
    ],
)
def test_a_bad_old_report_is_refused(tmp_path, content, phrase):
    if content:
        (tmp_path / "old.json").write_text(content)
    outcome = esker("conformance", "--compare", tmp_path / "old.json")
    outcome.assert_refused(phrase)
    assert outcome.status == 125


def test_mistakes_are_refused(planted):
    esker("conformance", "--backend", "auto").assert_refused("Name the backend")
    esker("conformance", "--report", "r.md").assert_refused(".json")
    esker("conformance", "--deadline", "nan").assert_refused("--deadline")
    esker("conformance", "--report", planted.path, "--compare", planted.path).assert_refused(
        "replace"
    )


@pytest.mark.slow
def test_compare_gives_the_statuses_of_a_bisection(tmp_path, monkeypatch):
    only = ["--only", ONE_MATMUL, "--only", "test_speed and matmul-F16-window", "--skip", "IQ"]

    def run(name, faults, *words):
        monkeypatch.setenv("ESKER_TEST_FAULTS", json.dumps({"MatMul Q4_0": "scale", **faults}))
        return conformance(tmp_path / f"{name}.json", *only, *words)

    old = run("old", {})
    assert (old.returncode, old.report["failed"]) == (1, 1)
    assert "GB/s" in old.stdout
    faults = {"MatMul Q8_0": "scale", "MatMul Q4_K": "absent", "MatMul F16": "slow"}
    worse = run("worse", faults, "--compare", old.path)
    found = {change["kind"]: change["name"] for change in worse.report["regressions"]}
    assert worse.returncode == 1 and len(worse.report["regressions"]) == 3
    assert "Q8_0" in found["wrong"] and "Q4_K" in found["missing"] and "F16" in found["slower"]
    better = run("better", {}, "--compare", worse.path, "--json")
    assert better.returncode == 0 and json.loads(better.stdout) == better.report
    assert better.report["failed"] == 1 and better.report["regressions"] == []


@pytest.mark.slow
@pytest.mark.parametrize("end", [signal.SIGINT, signal.SIGKILL])
def test_a_run_that_is_ended_leaves_its_report_and_no_process(tmp_path, end):
    path, report = tmp_path / "r.json", {}
    words = command(path, "--only", ONE_MATMUL, "--deadline", 15, faults={"MatMul Q8_0": "hang"})
    # A shell starts a background job with interrupts ignored, and children inherit that.
    listen = partial(signal.signal, signal.SIGINT, signal.SIG_DFL)
    pipes = {"stdout": subprocess.DEVNULL, "stderr": subprocess.PIPE}
    with subprocess.Popen(words, preexec_fn=listen, **pipes) as process:
        until = time.monotonic() + 120
        while "Q8_0" not in str(report.get("running")) and time.monotonic() < until:
            time.sleep(0.1)
            with suppress(FileNotFoundError):
                report = json.loads(path.read_text())
        [child] = psutil.Process(process.pid).children()
        process.send_signal(end)
        assert b"Traceback" not in process.communicate(timeout=10)[1] and process.returncode
    report = json.loads(path.read_text())
    assert report["passed"] == 3 and not report["complete"]
    assert "did not finish, at test_matrices::test_matmul" in path.with_suffix(".md").read_text()
    with suppress(psutil.NoSuchProcess):
        until = time.monotonic() + 30
        while child.status() != psutil.STATUS_ZOMBIE:
            assert time.monotonic() < until
            time.sleep(0.1)


@pytest.mark.slow
def test_a_model_is_checked_at_its_own_shapes(tmp_path):
    model = save(flash_file(), tmp_path / "flash.gguf")
    run = conformance(
        tmp_path / "r.json", "--model", model, "--repeat", 2, faults={"Gate": "scale"}
    )
    assert run.returncode == 1 and run.report["selection"]["model"] == "flash.gguf"
    failed = [case for case in run.cases.values() if case["outcome"] == "failed"]
    assert {op for case in failed for op in case["ops"]} == {"Gate"}
    timed = [name for name, case in run.cases.items() if "timing" in case]
    assert len(timed) == run.report["passed"]
    for wanted in ("sparse-256-to-256-chunk-late", "SelectBlocks", "DeltaRule", "-to-301-window"):
        assert any(wanted in name for name in timed)


@pytest.mark.slow
def test_pytest_runs_the_same_suite(tmp_path):
    words = ["--pyargs", "esker_conformance", "--backend", "faulty", "-k", f"{ONE_MATMUL} and _K"]
    words += ["--backend-option", "MatMul Q4_K=scale", "--conformance-report", "r.json"]
    done = subprocess.run([sys.executable, "-m", "pytest", *words], cwd=tmp_path, timeout=300)
    report = json.loads((tmp_path / "r.json").read_text())
    assert (done.returncode, report["failed"], report["complete"]) == (1, 1, True)
    assert report["passed"] >= 2


@pytest.mark.slow
def test_a_hang_under_pytest_ends_the_run_and_shows_where(tmp_path):
    words = ["--pyargs", "esker_conformance.test_matrices", "--backend", "faulty", "-k", ONE_MATMUL]
    words += ["--backend-option", "MatMul F32=hang", "--conformance-deadline", "5"]
    command = [sys.executable, "-m", "pytest", *words]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, timeout=300)
    assert done.returncode and "in never_return" in done.stderr
