"""What runs on each PC of a cluster: its best device, and the stage on it."""

from contextlib import ExitStack, closing
from dataclasses import dataclass, replace
from importlib.metadata import version
from pathlib import Path
from typing import Any

from ..device import DeviceInfo
from ..device.bandwidth import Bandwidths
from ..engine.remote import Answer, answer
from ..engine.stage import Stage
from ..errors import ModelFileError
from ..formats import read_gguf
from ..host.settings import Settings
from ..placement.computer import Speeds
from ..placement.plan import StagePlan, Wishes
from ..placement.planner import plan_stage
from ..tensor import Program
from .conversations import model_identity
from .devices import DeviceChoice
from .hardware import Hardware
from .hosts import host_for
from .models import model_of


@dataclass(frozen=True)
class Offer:
    choice: DeviceChoice
    info: DeviceInfo
    free_ram: int
    wishes: Wishes
    speeds: Speeds
    bandwidths: Bandwidths | None
    cpu: Speeds
    disk: float


class NodeAgent:
    """Its methods are called in this order, and take and give plain data."""

    def __init__(self) -> None:
        self._resources = ExitStack()

    def version(self) -> str:
        return version("esker")

    def echo(self, data: bytes) -> bytes:
        return data

    def offer(
        self, path: Path, identity: str, settings: Settings, gives_routes: bool, reads_images: bool
    ) -> Offer:
        self._file, self._settings = read_gguf(path), settings
        if model_identity(self._file, settings) != identity:
            raise ModelFileError(f"{path} is another model there. Copy the same file to every PC.")
        model, program = model_of(self._file, settings, reads_images)
        self._model = replace(model, gives_routes=gives_routes)
        self._hardware = Hardware(settings, program, self._resources, ())
        computer = self._hardware.computer()
        [self._opened] = self._hardware.keep_only(computer.candidates[:1])
        best, rest = self._opened.candidate, (computer.cpu, computer.disk)
        own = self._opened.info, best.machine.free_ram, best.wishes, best.speeds
        return Offer(self._opened.choice, *own, self._opened.bandwidths, *rest)

    def plan(self, layers: range) -> StagePlan:
        """What it gives has no ops, since those hold the weights."""
        candidate = self._opened.candidate
        self._plan = plan = plan_stage(self._model, layers, candidate.machine, candidate.wishes)
        prompts = [replace(p, program=Program((), rows=p.program.rows)) for p in plan.prompts]
        bare: dict[str, Any] = {"weights": (), "pinned_weights": (), "fallback": None}
        return replace(plan, window=Program(()), prompts=tuple(prompts), turn_prompt=None, **bare)

    def open(self) -> None:
        host = host_for(self._hardware, self._file, self._settings, self._plan)
        stage = Stage(self._plan, self._opened.device, host)
        self._stage = self._resources.enter_context(closing(stage))

    def ask(self, method: str, *arguments: Any) -> Answer:
        return answer(self._stage, method, *arguments)

    def close(self) -> None:
        self._resources.close()
