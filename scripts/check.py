"""./check: brings the development environment up to date, then runs every check."""

import os
import subprocess
import sys
import time
from itertools import pairwise
from pathlib import Path

from . import say, sycl_compiler
from .environment import Environment, install_lock
from .installer import ROOT

USAGE = """usage: ./check [--full] [PYTEST ARGUMENTS]

Runs the linters, the tests, and conformance on the CPU and on OpenCL.
  --full        adds the tests marked slow or granite, and conformance on SYCL, for which it
                fetches Intel's compiler (3.3 GB on disk)
  -k, -x, ...   go to each run of pytest
  PATH ...      runs only those tests, with no linters"""
NATIVE_FOLDERS = ("core", "backends", "plugins", "conformance", "benchmarks", "tests")
NATIVE_SUFFIXES = (".h", ".c", ".cpp", ".cu")
CONFORMANCE_BACKENDS = ("cpu", "opencl")
OTHER_SYCL_SETTINGS = (("lanes=32", "graphs=off"), ("lanes=64", "dot=portable"))
EVERY_KERNEL_FILE = (
    "test_rows or test_sample or test_streams or test_mixers or test_sparse or test_expert_op"
    " or (test_matrices and Q4_K)"
)
OPTIONS_WITH_VALUES = ("-k", "-m", "-p", "--backend", "--deselect", "--ignore", "--basetemp")
STEP_SECONDS = 75 * 60
NO_TESTS_SELECTED = 5

Steps = dict[str, list[str]]


def lint_steps() -> Steps:
    native = [
        str(path.relative_to(ROOT))
        for folder in NATIVE_FOLDERS
        for path in sorted((ROOT / folder).rglob("*"))
        if path.suffix in NATIVE_SUFFIXES
    ]
    return {
        "ruff check": ["ruff", "check"],
        "ruff format": ["ruff", "format", "--check"],
        "mypy": ["mypy"],
        "clang-format": ["clang-format", "--dry-run", "--Werror", *native],
        "import-linter": ["lint-imports"],
    }


def sycl_steps() -> Steps:
    """In two processes, since most of the time goes to a compiler that uses one core."""
    suite = ["esker", "conformance", "--backend", "sycl", "--jobs", "2", "--repeat", "1"]
    steps = {"conformance on sycl": suite}
    for settings in OTHER_SYCL_SETTINGS:
        options = [f"--option={setting}" for setting in settings]
        steps[f"sycl with {', '.join(settings)}"] = [*suite, *options, "--only", EVERY_KERNEL_FILE]
    return steps


def plan(arguments: list[str]) -> Steps:
    pytest = ["pytest", *(["-m", ""] if "--full" in arguments else [])]
    has_paths = False
    for before, argument in pairwise(["", *arguments]):
        path, separator, test = argument.partition("::")
        if path and before not in OPTIONS_WITH_VALUES and Path(path).exists():
            has_paths = True
            pytest.append(f"{Path(path).resolve()}{separator}{test}")
        elif argument != "--full":
            pytest.append(argument)
    if has_paths:
        return {"pytest": pytest}
    steps = lint_steps() | {"tests": [*pytest, "tests"]}
    if any(argument.partition("=")[0] == "--backend" for argument in arguments):
        return steps | {"conformance": [*pytest, "conformance"]}
    for backend in CONFORMANCE_BACKENDS:
        steps[f"conformance on {backend}"] = [*pytest, "conformance", "--backend", backend]
    if arguments == ["--full"]:
        return steps | sycl_steps()
    if "--full" in arguments:
        steps["conformance on sycl"] = [*pytest, "conformance", "--backend", "sycl"]
    return steps


def run_step(environment: Environment, name: str, command: list[str]) -> int:
    print(f"\n== {name}", flush=True)
    search_path = environment.program("") + os.pathsep + os.environ.get("PATH", os.defpath)
    try:
        return subprocess.run(
            [environment.program(command[0]), *command[1:]],
            cwd=ROOT,
            env=os.environ | {"PATH": search_path},
            timeout=STEP_SECONDS,
        ).returncode
    except subprocess.TimeoutExpired:
        say(f"{name} was stopped after {STEP_SECONDS // 60} minutes")
        return 1


def failures(steps: Steps, statuses: dict[str, int], *, filtered: bool) -> list[str]:
    """A filter may leave some runs of pytest empty, but not all of them."""
    runs = [name for name, command in steps.items() if command[0] == "pytest"]
    empty = [name for name in runs if statuses[name] == NO_TESTS_SELECTED]
    excused = empty if filtered and empty != runs else []
    return [name for name, status in statuses.items() if status and name not in excused]


def main(arguments: list[str]) -> None:
    if arguments in (["-h"], ["--help"]):
        print(USAGE)
        return
    environment = Environment(".venv")
    with install_lock():
        if not environment.is_current():
            environment.install(["dev"], {}, exact=False)
        if "--full" in arguments:
            sycl_compiler.ensure()
    steps, statuses, seconds = plan(arguments), {}, {}
    for name, command in steps.items():
        started = time.monotonic()
        statuses[name] = run_step(environment, name, command)
        seconds[name] = time.monotonic() - started
    failed = failures(steps, statuses, filtered=bool(set(arguments) - {"--full"}))
    print()
    for name, status in statuses.items():
        verdict = "FAILED" if name in failed else "empty" if status else "ok"
        print(f"{verdict:7}{name} ({seconds[name]:.0f} s)")
    sys.exit(1 if failed else 0)
