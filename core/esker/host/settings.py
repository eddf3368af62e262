"""The options of an engine. Arguments beat ESKER_* variables, which beat the TOML file."""

import os
import re
from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import AfterValidator, BeforeValidator, Field, SecretStr, ValidationError
from pydantic_settings import (
    BaseSettings,
    InitSettingsSource,
    NoDecode,
    PydanticBaseSettingsSource,
    SettingsConfigDict,
)

from ..errors import EskerError
from .settings_file import check_names, read_config
from .sizes import parse_size
from .storage import path_from_environment, storage_root

_LEAST_BARE_SIZE = 1 << 20
"""A smaller number without a unit is surely not meant as bytes."""


def _size(value: Any) -> Any:
    bare = re.fullmatch(r"\s*(\d+\.?\d*|\.\d+)\s*", str(value))
    if isinstance(value, bool) or (bare and 0 < float(bare[1]) < _LEAST_BARE_SIZE):
        raise ValueError(f"{value!r} has no unit; write it like 12GiB or 500MB")
    return parse_size(value) if isinstance(value, str) else value


def _size_or_share(value: Any) -> Any:
    mistake = ValueError(f"{value!r} is neither a size like 4GiB nor a share like 25%")
    if isinstance(value, float):
        raise mistake
    if isinstance(value, str) and (match := re.fullmatch(r"\s*(\d+(?:\.\d*)?)\s*%\s*", value)):
        if float(match[1]) > 100:
            raise ValueError("a share is at most 100%")
        return float(match[1]) / 100
    try:
        return _size(value)
    except ValueError:
        raise mistake from None


def _not_a_switch(value: Any) -> Any:
    if isinstance(value, bool):
        raise ValueError(f"it should be a number, not {str(value).lower()}")
    return value


def _list(value: Any) -> Any:
    if not isinstance(value, str):
        return value
    return [item.strip() for item in value.split(",") if item.strip()]


def _pairs(value: Any) -> Any:
    items = _list(value)
    if not isinstance(items, list):
        return items
    if not all(isinstance(item, str) and "=" in item for item in items):
        raise ValueError("write it as NAME=VALUE")
    return dict(item.split("=", 1) for item in items)


def _ranks(value: Any) -> Any:
    if not isinstance(value, str):
        return value
    if not (match := re.fullmatch(r"\s*(\d{1,4})\s*-\s*(\d{1,4})\s*", value, re.ASCII)):
        raise ValueError(f"{value!r} is no range; write it like 6-9")
    return int(match[1]), int(match[2])


def _expanded(path: Path) -> Path:
    return Path(os.path.expanduser(path))  # noqa: PTH111 (Path's own raises for an unknown user)


def _absolute(paths: tuple[str, ...]) -> tuple[str, ...]:
    """For a process that starts in another folder, or on another PC."""
    return tuple(str(_expanded(Path(path)).absolute()) for path in paths)


def _path_as_text(value: Any) -> Any:
    return os.path.expanduser(value) if isinstance(value, str | os.PathLike) else value  # noqa: PTH111


def _paths_as_text(value: Any) -> Any:
    paths = [value] if isinstance(value, os.PathLike) else _list(value)
    return list(map(_path_as_text, paths)) if isinstance(paths, list | tuple) else paths


def _key(key: SecretStr) -> SecretStr:
    if not re.fullmatch(r"[!-~]+", key.get_secret_value()):
        raise ValueError("give at least one character, all of them ASCII and none a space")
    return key


def _origin(origin: str) -> str:
    if not re.fullmatch(r"[a-z][a-z\d+.-]*://[\w.:\[\]-]+/?", origin.lower(), re.ASCII):
        raise ValueError(f"{origin!r} is no origin; write it like http://localhost:3000")
    return origin.lower().rstrip("/")


def _host_name(name: str) -> str:
    if not re.fullmatch(r"[\w.-]+", name, re.ASCII):
        raise ValueError(f"{name!r} is no host name; write it like llm.example.org, with no port")
    return name


Origin = Annotated[str, AfterValidator(_origin)]
HostName = Annotated[str, AfterValidator(_host_name)]
Size = Annotated[int, BeforeValidator(_size), Field(gt=0)]
SizeOrZero = Annotated[int, BeforeValidator(_size), Field(ge=0)]
Vram = Annotated[Size | Literal["auto"], Field(union_mode="left_to_right")]
Files = Annotated[
    tuple[str, ...], NoDecode, BeforeValidator(_paths_as_text), AfterValidator(_absolute)
]
Whole = Annotated[int, BeforeValidator(_not_a_switch)]
Real = Annotated[float, BeforeValidator(_not_a_switch)]
Count = Annotated[Whole, Field(gt=0)]


class Settings(BaseSettings):
    model_config = SettingsConfigDict(env_prefix="ESKER_", env_ignore_empty=True, frozen=True)

    model: str | None = None
    backend: str = "auto"
    device: Annotated[list[str], NoDecode, BeforeValidator(_list)] = []
    split: Annotated[list[Count], NoDecode, BeforeValidator(_list)] = []
    helper: str | None = None
    ray: str | None = None
    ray_without_token: bool = False
    option: Annotated[dict[str, str], NoDecode, BeforeValidator(_pairs)] = {}
    vram: Vram | None = None
    ram: Size | None = None
    expert_cache: Annotated[int | float, BeforeValidator(_size_or_share), Field(ge=0)] | None = None
    cache_policy: str = "frequency"
    cache_profile: bool = True
    threads: Annotated[Whole, Field(gt=0, le=1024)] | None = None
    context: Count | None = None
    kv: Literal["f16", "q8", "k8v4"] = "f16"
    activations: Literal["int8", "int16"] = "int8"
    yarn: Annotated[Real, Field(ge=1, le=16)] | None = None
    indexer_budget: Annotated[Whole, Field(gt=0, le=1 << 15)] | None = None
    control_vector: Files = ()
    table_in_ram: bool = False
    chunk: Count | None = None
    parallel: Annotated[Whole, Field(gt=0, le=32)] | None = None
    park_ram: SizeOrZero | None = None
    park_disk: SizeOrZero = 16 << 30
    handoff: Literal["auto", "doorbells", "segments"] = "auto"
    reproducible: bool = False
    route_resident: Annotated[Real, Field(ge=0, le=100)] | None = None
    route_resident_ranks: Annotated[tuple[int, int], NoDecode, BeforeValidator(_ranks)] | None = (
        None
    )
    draft: str = "auto"
    draft_model: Annotated[str, BeforeValidator(_path_as_text)] | None = None
    mmproj: Annotated[str, BeforeValidator(_path_as_text)] = "auto"
    vision_device: str | None = None
    image_tokens: Annotated[Whole, Field(ge=4, le=16384)] = 1024
    first_use_check: bool = True
    on_cpu: Annotated[list[str], NoDecode, BeforeValidator(_list)] = []
    kv_place: Literal["auto", "device", "host"] = "auto"
    trace: Annotated[Path, AfterValidator(_expanded)] | None = None

    host: str = "127.0.0.1"
    port: Annotated[Whole, Field(ge=0, le=65535)] = 8080
    api_key: Annotated[SecretStr, AfterValidator(_key)] | None = None
    allow_host: Annotated[list[HostName], NoDecode, BeforeValidator(_list)] = []
    allow_origin: Annotated[list[Origin], NoDecode, BeforeValidator(_list)] = []
    fetch_images: bool = False
    queue: Count = 64
    idle_unload: Annotated[Real, Field(ge=1, le=1e9)] | None = None
    stall_timeout: Annotated[Real, Field(ge=1, le=86400)] = 30.0

    @classmethod
    def settings_customise_sources(
        cls,
        settings_cls: type[BaseSettings],
        init_settings: PydanticBaseSettingsSource,
        env_settings: PydanticBaseSettingsSource,
        dotenv_settings: PydanticBaseSettingsSource,
        file_secret_settings: PydanticBaseSettingsSource,
    ) -> tuple[PydanticBaseSettingsSource, ...]:
        config = read_config(config_path(), settings_cls.model_fields)
        return init_settings, env_settings, InitSettingsSource(settings_cls, config)


def config_path() -> Path:
    return path_from_environment("ESKER_CONFIG") or storage_root() / "config.toml"


def origin_of(name: str) -> str:
    """Of an option that no argument gave."""
    variable = f"ESKER_{name.upper()}"
    return variable if os.environ.get(variable) else str(config_path())


def read_settings(**given: Any) -> Settings:
    """A value of None counts as not given."""
    check_names(given, Settings.model_fields)
    given = {name: value for name, value in given.items() if value is not None}

    def strength(name: str) -> int:
        return 2 if name in given else bool(os.environ.get(f"ESKER_{name.upper()}"))

    try:
        return _settle_device(Settings(**given), strength)
    except ValidationError as error:
        problem = error.errors()[0]
        name = str(problem["loc"][0])
        where = "" if name in given else f" (from {origin_of(name)})"
        reason = problem["msg"].removeprefix("Value error, ").replace("Input should", "it should")
        raise EskerError(f"The option {name}{where} is wrong: {reason}.") from None


def _settle_device(settings: Settings, strength: Callable[[str], int]) -> Settings:
    """`device` also names a backend and a budget. Where they clash, the stronger source wins."""
    backend, devices, vram = settings.backend, settings.device, settings.vram
    if strength("backend") > strength("device"):
        devices = [device for device in devices if re.split("[:=]", device)[0] == backend]
    elif strength("backend") < strength("device"):
        backend = "auto"
    if strength("vram") > strength("device"):
        devices = [device.partition("=")[0] for device in devices]
    elif strength("vram") < strength("device") and any("=" in device for device in devices):
        vram = None
    return settings.model_copy(update={"backend": backend, "device": devices, "vram": vram})
