"""The process that checks a model's kernels when a card is first used."""

import pickle
from contextlib import closing
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pytest

from esker import nn
from esker.api.devices import HOST_BACKEND, DeviceChoice, open_device
from esker.checks.child import Greeting, Planned
from esker.checks.verdicts import Trial
from esker.device import Device, DeviceOptions
from esker.engine.messages import Batch, Span
from esker.errors import EskerError, MemoryBudgetError
from esker.host import usable_cores
from esker.tensor import WINDOW_ROWS, ExpertBank, ops
from esker.tensor.doorbell import Ring

from .any_op import case_for, large_weight
from .case import row_errors
from .cross_check import cross_check
from .journal import journal
from .serving import Line
from .tiny import EXPERTS, TOP_K, WIDTH, open_stage, transformer

_POSITION = 150


def check_kernels(trial: Trial, device: Device, cpu: Device) -> None:
    op, position = trial.op, _POSITION
    if blocks := op.out if isinstance(op, ops.SelectBlocks) else getattr(op, "blocks", None):
        position += 5 * blocks.width  # far enough that not every block is chosen
    try:
        case = case_for(op, trial.rows, position, np.random.default_rng(trial.rows))
    except Exception as error:  # which says nothing of the device
        pytest.skip(f"there is no case for {op}: {error!r}")
    cross_check(case, device, cpu)


def check_doorbells(ring: Ring, device: Device, cpu: Device) -> None:
    """Against segments, so that a wrong kernel beside them does not get the doorbells blamed."""
    journal.note_op(ring, device)
    kinds = enumerate(ring.bank.types)
    gate, up, down = (large_weight(t.name, EXPERTS, WIDTH, WIDTH, skip=n) for n, t in kinds)
    router = large_weight("F32", EXPERTS, WIDTH)
    layer = nn.MixtureOfExperts(router, ExpertBank(gate, up, down, TOP_K))
    model = replace(transformer(), blocks=[layer] * 3)
    x, results = np.random.default_rng(0).standard_normal((12, WIDTH), np.float32), []
    for handoff in ("segments", "doorbells"):
        wishes: dict[str, Any] = {"handoff": handoff, "expert_cache": 0.4, "chunk": WINDOW_ROWS}
        with closing(open_stage(model, device, cpu, range(1, 2), **wishes)) as stage:
            steps = (Batch((Span(0, 0, [0] * len(s)),), hidden=s) for s in np.split(x, [1, 2, 7]))
            results.append(np.concatenate([stage.step(batch).hidden for batch in steps]))
    error = row_errors(results[1], results[0]).max()
    assert error <= 4 * ops.ExpertRows.tolerance, f"experts arrive with an error of {error:.1e}"


def main() -> None:
    line = Line()
    request = line.request
    trials: dict[str, Trial] = pickle.loads(Path(request["trials"]).read_bytes())
    choice, threads = DeviceChoice(request["backend"], request["index"]), min(usable_cores(), 4)
    try:
        device = open_device(choice, DeviceOptions(threads, request["settings"]))
        cpu = open_device(DeviceChoice(HOST_BACKEND), DeviceOptions(threads))
    except EskerError as error:
        line.refuse(str(error))
        return

    def run(name: str) -> None:
        trial = trials[name]
        try:
            if isinstance(trial.op, Ring):
                check_doorbells(trial.op, device, cpu)
            else:
                check_kernels(trial, device, cpu)
        except (pytest.skip.Exception, MemoryBudgetError, MemoryError) as reason:
            journal.note_skip(str(reason) or "the memory ran out")
        except Exception as error:
            journal.note_failure(error)

    with device, cpu:
        cases = [Planned(name=name, family=str(trial.op)) for name, trial in trials.items()]
        line.serve(Greeting(cases=cases), run)


if __name__ == "__main__":
    main()
