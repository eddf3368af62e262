"""A machine file: TOML that describes a computer which is not at hand."""

import re
import tomllib
from dataclasses import replace
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, ValidationError

from ..device import DeviceInfo
from ..errors import EskerError
from ..formats.model_file import quoted
from ..host.settings import Size
from ..host.text import decode_text
from ..tensor import Program
from ..tensor.program import lay_out
from .computer import USUAL_DISK, Candidate, Computer, Speeds
from .plan import Machine, Wishes

_LARGEST_FILE = 1 << 20
_EXAMPLE = 'Write it like ram = "64GiB", as docs/planning.md shows.'
_RATE = re.compile(r"(\d{1,9}(?:\.\d*)?|\.\d+)\s*([mgt])(i?)b\s*/\s*s", re.IGNORECASE)


def _rate(value: Any) -> float:
    if not (match := _RATE.fullmatch(str(value).strip())):
        raise ValueError(f"{quoted(value)} is not a speed; write it like 672GB/s")
    power = 2 + "mgt".index(match[2].lower())
    return float(match[1]) * int((1024 if match[3] else 1000) ** power)


Rate = Annotated[float, BeforeValidator(_rate), Field(ge=1e6)]
Memory = Annotated[Size, Field(le=1 << 50)]


class _Table(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False)


class _Card(_Table):
    backend: Annotated[str, Field(pattern=r"^[A-Za-z0-9_-]{1,32}$")]
    name: Annotated[str, Field(max_length=100)]
    memory: Memory
    bandwidth: Rate
    link: Rate
    teraproducts: Annotated[float, Field(ge=1e-3, le=1e6)] | None = None
    reserved: Annotated[Memory | Literal[0, "0"], Field(union_mode="left_to_right")] = 0
    """What other programs use."""
    overhead: Memory = 600 << 20


class _Description(_Table):
    version: Literal[1] = 1
    ram: Memory
    cores: Annotated[int, Field(gt=0, le=1024, strict=True)]
    bandwidth: Rate | None = None
    disk: Rate = USUAL_DISK
    device: list[_Card] = []


def described_computer(path: Path, wishes: Wishes, threads: int | None) -> Computer:
    description = _read(path)
    cpu_speeds = Speeds.of_a_cpu(threads or description.cores, description.bandwidth)
    cpu = _machine(DeviceInfo("cpu", 0, "CPU", "", description.ram, is_host=True), description.ram)
    candidates = []
    for at, card in enumerate(description.device):
        index = sum(earlier.backend == card.backend for earlier in description.device[:at])
        free = max(0, card.memory - int(card.reserved))
        info = DeviceInfo(card.backend, index, card.name, "", free, card.overhead, 1 / 448)
        info = replace(info, maps_pinned=True, prompt_rows=8192)
        speeds = Speeds.of_a_card(card.bandwidth, card.link)
        if card.teraproducts:
            speeds = replace(speeds, compute=card.teraproducts * 1e12)
        machine = replace(_machine(info, description.ram), cpu=cpu)
        candidates.append(Candidate(machine, speeds, wishes))
    if not candidates or not wishes.is_for_a_card:
        candidates.append(Candidate(cpu, cpu_speeds, wishes))
    return Computer(candidates, cpu_speeds, description.disk)


def _machine(info: DeviceInfo, ram: int) -> Machine:
    def workspace(program: Program) -> int:
        """About what the GPU kit takes."""
        return lay_out(program).nbytes // 3

    return Machine(info, ram, lambda _: True, workspace, lambda weight: weight.nbytes)


def _read(path: Path) -> _Description:
    try:
        with path.open("rb") as file:
            data = file.read(_LARGEST_FILE + 1)
        if len(data) > _LARGEST_FILE:
            raise EskerError(f"{path} is too large for a machine file. {_EXAMPLE}")
        return _Description.model_validate(tomllib.loads(decode_text(data, path)))
    except OSError as error:
        raise EskerError(f"{path}: {error.strerror}. Give --machine a TOML file.") from error
    except ValidationError as error:
        problem = error.errors()[0]
        names = [f"{n + 1}'s" if isinstance(n, int) else n for n in problem["loc"][:3]]
        reason = {"missing": "is missing", "extra_forbidden": "is no key of a machine file"}.get(
            problem["type"], f"is wrong: {problem['msg'].removeprefix('Value error, ')}"
        )
        raise EskerError(f"{path}: {' '.join(names)[:100]} {reason}. {_EXAMPLE}") from None
    except (ValueError, RecursionError) as error:
        raise EskerError(f"{path} is not TOML: {error}. {_EXAMPLE}") from error
