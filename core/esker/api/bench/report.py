"""The format of `bench --json`. It holds no path, no host or user name and no token."""

import json
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import BaseModel, ConfigDict, Field, NonNegativeInt, PositiveInt, ValidationError

from ...device.bandwidth import Bandwidths
from ...errors import EskerError
from ...experts import ExpertCounts
from ...host.text import decode_text
from ...host.times import Times

VERSION = 1
_LARGEST_FILE = 1 << 20
_REMEDY = "Give a file that `esker bench --json` wrote."

Positive = Annotated[float, Field(gt=0)]


class _Section(BaseModel):
    """Unknown keys are passed over, so a later esker may add some within the version."""

    model_config = ConfigDict(frozen=True, allow_inf_nan=False)


class Machine(_Section):
    system: str
    processor: str
    cores: int
    ram: int
    device: str
    driver: str
    bandwidths: list[Bandwidths | None]
    """For each stage."""


class Model(_Section):
    architecture: str
    parameters: int
    bytes_by_type: dict[str, int]
    digest: str
    """Of the tensors' names, types and shapes."""


class Work(_Section):
    prompt: PositiveInt
    warm: NonNegativeInt
    decode: PositiveInt
    digest: str
    """Of the token ids."""


class Stage(_Section):
    device: str
    layers: PositiveInt
    budget: int
    context: int
    chunk: int
    handoff: Literal["none", "doorbells", "segments"]
    cache_bytes: int
    pinned_expert_bytes: int
    ops_on_cpu: list[str]
    bytes: dict[str, int]


class Phase(_Section):
    """All but `tps_by_round` are of the middle round."""

    tps: Positive
    tps_by_round: Annotated[list[Positive], Field(min_length=1)]
    step_seconds: tuple[float, float, float]
    """The quartiles."""
    seconds: Times
    experts: ExpertCounts
    hit_rate: float
    limit_tps: float | None
    share_of_limit: float | None


class Report(_Section):
    esker_bench: int = VERSION
    backend: str
    synthetic: str | None
    prefill_tps: Positive
    decode_tps: Positive
    experts: ExpertCounts
    machine: Machine
    versions: dict[str, str]
    model: Model
    settings: dict[str, Any]
    stages: Annotated[list[Stage], Field(min_length=1)]
    work: Work
    prefill: Phase
    decode: Phase
    bytes_per_token: dict[str, int]
    kv_bytes: int
    peak_memory: int
    device_memory: int | None


def read_report(path: Path) -> Report:
    try:
        with path.open("rb") as file:
            data = file.read(_LARGEST_FILE + 1)
        if len(data) > _LARGEST_FILE:
            raise EskerError(f"{path} is too large to be a report. {_REMEDY}")
        content = json.loads(decode_text(data, path))
    except OSError as error:
        raise EskerError(f"{path}: {error.strerror}. {_REMEDY}") from error
    except (ValueError, RecursionError) as error:
        raise EskerError(f"{path} is not JSON, or is cut short ({error}). {_REMEDY}") from error
    version = content.get("esker_bench") if isinstance(content, dict) else None
    if type(version) is not int or version < 1:
        raise EskerError(f"{path} is no report of a benchmark. {_REMEDY}")
    if version > VERSION:
        raise EskerError(f"{path} is of version {version}, newer than {VERSION}. Update esker.")
    try:
        return Report.model_validate(content)
    except ValidationError as error:
        problem = error.errors()[0]
        where = ".".join(map(str, problem["loc"]))[:100]
        raise EskerError(f"{path} is damaged at {where}: {problem['msg']}. {_REMEDY}") from None
