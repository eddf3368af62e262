"""A card with the CPU's kernels, and with the faults that its settings name.

`--option "MatMul Q8_0=scale"` plants one. Under a name that starts with `fast `, the fault is in an
override, which `fast=portable` switches off. ESKER_TEST_FAULTS holds more, as JSON, for faults that
come with a commit. ESKER_TEST_LOG names a file that gets a line each time that a card is opened.
"""

import ctypes
import json
import os
import signal
import time
from dataclasses import replace
from types import SimpleNamespace

import numpy as np

from esker.device import API_VERSION, Backend, DeviceOptions, Queue
from esker.errors import DeviceError
from esker.hooks import hookimpl
from esker.host import view
from esker.tensor import doorbell, fused
from esker_cpu.device import CpuDevice

NAN = 0x7FA57FA5


def sticky_error(card, out):
    card.is_lost = True
    raise DeviceError("The card was lost. Start again.")


def never_return(card, out):
    ctypes.PyDLL(None).sleep(3600)  # with the GIL held, as a careless binding would


# Each gets the op's first output as words, and the one after it.
FAULTS = {
    "scale": lambda card, out: np.multiply(out[:-1].view("f4"), 1.1, out=out[:-1].view("f4")),
    "overrun": lambda card, out: out.put(-1, 0),
    "unwritten": lambda card, out: out.put(-2, NAN),
    "segfault": lambda card, out: ctypes.string_at(8, 8),
    "killed": lambda card, out: os.kill(os.getpid(), signal.SIGKILL),
    "hang": never_return,
    "lost": sticky_error,
    "slow": lambda card, out: time.sleep(0.003),
}


class FaultyCard(CpuDevice):
    def __init__(self, settings):
        super().__init__(0, DeviceOptions(1))
        self.settings, self.is_lost = settings, False
        driver = os.environ.get("ESKER_TEST_DRIVER", "1.0")
        facts = {"name": "Faulty | `card`", "driver": driver, "kind": "processor"}
        self.info = replace(self.info, backend="faulty", is_host=False, maps_pinned=True, **facts)
        print("a driver that talks")

    def _fault(self, op):
        override = "fast" not in self.settings and self.settings.get(f"fast {op}")
        return override or self.settings.get(str(op))

    def supports(self, op):
        if isinstance(op, doorbell.DoorbellOp):
            return self.settings.get("doorbells") == "lost"
        if isinstance(op, fused.Fused):
            return all(map(super().supports, op.parts)) and type(op) is fused.AddNorm
        return super().supports(op) and self._fault(op) != "absent"

    def plainer_settings(self, program):
        uses = "fast" not in self.settings and any(
            f"fast {op}" in self.settings for op in program.ops
        )
        return {"fast": "portable"} if uses else {}

    def workspace(self, program):
        return super().workspace(_plain(program))

    def compile(self, program, bindings):
        steps = [
            (op, CpuDevice.compile(self, _plain(replace(program, ops=(op,))), bindings))
            for op in program.ops
        ]

        def launch(rows, outputs):
            for op, right in steps:
                right.launch(rows, outputs)
                count = outputs if op.per_output else rows
                if count and (fault := self._fault(op)):
                    out = op.outputs[0]
                    FAULTS[fault](self, view(bindings[out], np.uint32, count * out.width + 1))

        return SimpleNamespace(launch=launch)

    def record(self, queue=Queue.MAIN):
        if self.is_lost:
            raise DeviceError("The card was lost. Start again.")
        return super().record(queue)


def _plain(program):
    """Doorbells are dropped, so none ever rings."""
    ops = [part for op in program.ops for part in getattr(op, "parts", [op])]
    return replace(program, ops=tuple(op for op in ops if not isinstance(op, doorbell.DoorbellOp)))


def open_card(index, options):
    if log := os.environ.get("ESKER_TEST_LOG"):
        with open(log, "a") as file:  # noqa: PTH123
            print(os.getpid(), file=file)
    if options.settings.get("open") == "segfault":
        ctypes.string_at(8, 8)
    return FaultyCard(json.loads(os.environ.get("ESKER_TEST_FAULTS", "{}")) | options.settings)


@hookimpl
def esker_backends():
    return [Backend("faulty", API_VERSION, lambda: 1, open_card)]
