"""Has children build the sources, and gathers their counts."""

import json
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field

from esker.host import usable_cores
from scripts.installer import ROOT

from .machine_code import Counts
from .targets import label
from .toolchains import prepare

_SECONDS_FOR_A_SOURCE = 60


@dataclass
class Survey:
    counts: dict[tuple[str, str, str], Counts] = field(default_factory=dict)
    """By target, source and kernel."""
    errors: list[str] = field(default_factory=list)


def survey(work, jobs=None):
    """`work` maps targets to their sources."""
    environments = {vendor: prepare(vendor) for vendor in {target.vendor for target in work}}

    def build(target):
        return _answers(target, work[target], environments[target.vendor])

    found = Survey()
    with ThreadPoolExecutor(jobs or usable_cores()) as pool:
        for target, answers in zip(work, pool.map(build, work), strict=True):
            for source, answer in zip(work[target], answers, strict=True):
                if not answer.get("kernels"):
                    cause = answer.get("error", "no kernel was found")
                    found.errors.append(f"{target.name} {label(source)} does not build: {cause}")
                for kernel, counts in answer.get("kernels", {}).items():
                    found.counts[target.name, label(source), kernel] = Counts(*counts)
    return found


def _answers(target, sources, environment):
    """A new child takes over from the source after one that crashed."""
    answers = []
    while left := sources[len(answers) :]:
        child = subprocess.run(
            [sys.executable, "-m", "tests.gate.machine_code", target.name],
            input="".join(json.dumps([each.file, dict(each.defines)]) + "\n" for each in left),
            capture_output=True,
            text=True,
            cwd=ROOT,
            env=environment,
            timeout=_SECONDS_FOR_A_SOURCE * (len(left) + 1),
        )
        answers += map(json.loads, child.stdout.splitlines())
        if len(answers) < len(sources):
            answers.append({"error": f"status {child.returncode}, {child.stderr[-300:].strip()}"})
    return answers
