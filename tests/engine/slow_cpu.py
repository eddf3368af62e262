"""A stage whose CPU is late with each job of experts."""

import time
from contextlib import closing, contextmanager

from esker.device import DeviceOptions, ExpertWorker
from esker.experts.native import library
from esker_conformance import tiny
from esker_cpu.device import CpuDevice


class Cpu(CpuDevice):
    def __init__(self, delay=0.0):
        super().__init__(0, DeviceOptions(1))
        self.delay = delay
        ffi, real = library()[0], super().expert_worker()

        @ffi.callback("esker_expert_fn")
        def late(context, job):
            time.sleep(self.delay)
            ffi.cast("esker_expert_fn", real.function)(context, job)

        self._late = late
        self._late_worker = ExpertWorker(int(ffi.cast("uintptr_t", late)), real.context)

    def expert_worker(self):
        return self._late_worker


@contextmanager
def staged(card, cpu, model=None, **wishes):
    with (
        card,
        cpu,
        closing(tiny.open_stage(model or tiny.transformer(), card, cpu, **wishes)) as stage,
    ):
        yield stage
