"""The options of an engine. Arguments beat ESKER_* variables, which beat the TOML file."""

import difflib
import os
import re
import tomllib
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import BeforeValidator, Field, ValidationError
from pydantic_settings import (
    BaseSettings,
    InitSettingsSource,
    NoDecode,
    PydanticBaseSettingsSource,
    SettingsConfigDict,
)

from ..errors import EskerError
from .sizes import parse_size
from .storage import storage_root

CONFIG_VERSION = 1


def _size(value: Any) -> Any:
    return parse_size(value) if isinstance(value, str) else value


def _size_or_share(value: Any) -> Any:
    if isinstance(value, float):
        raise ValueError("write a size like 4GiB or a share like 25%")
    if isinstance(value, str) and (match := re.fullmatch(r"\s*(\d+(?:\.\d*)?)\s*%\s*", value)):
        if float(match[1]) > 100:
            raise ValueError("a share is at most 100%")
        return float(match[1]) / 100
    return _size(value)


def _list(value: Any) -> Any:
    return re.findall(r"[^,\s]+", value) if isinstance(value, str) else value


def _pairs(value: Any) -> Any:
    items = _list(value)
    if not isinstance(items, list):
        return items
    if not all("=" in str(item) for item in items):
        raise ValueError("write it as NAME=VALUE")
    return dict(item.split("=", 1) for item in items)


Size = Annotated[int, BeforeValidator(_size), Field(gt=0)]
Count = Annotated[int, Field(gt=0)]


class Settings(BaseSettings):
    model_config = SettingsConfigDict(env_prefix="ESKER_", env_ignore_empty=True, frozen=True)

    backend: str = "auto"
    device: Annotated[list[str], NoDecode, BeforeValidator(_list)] = []
    option: Annotated[dict[str, str], NoDecode, BeforeValidator(_pairs)] = {}
    vram: Size | None = None
    ram: Size | None = None
    expert_cache: Annotated[int | float, BeforeValidator(_size_or_share), Field(ge=0)] | None = None
    cache_policy: str = "frequency"
    cache_profile: bool = True
    threads: Annotated[int, Field(gt=0, le=1024)] | None = None
    context: Count | None = None
    chunk: Count | None = None
    parallel: Annotated[int, Field(gt=0, le=32)] = 1
    handoff: Literal["auto", "doorbells", "segments"] = "auto"
    reproducible: bool = False

    @classmethod
    def settings_customise_sources(
        cls,
        settings_cls: type[BaseSettings],
        init_settings: PydanticBaseSettingsSource,
        env_settings: PydanticBaseSettingsSource,
        dotenv_settings: PydanticBaseSettingsSource,
        file_secret_settings: PydanticBaseSettingsSource,
    ) -> tuple[PydanticBaseSettingsSource, ...]:
        return init_settings, env_settings, InitSettingsSource(settings_cls, _read_config())


def config_path() -> Path:
    return Path(os.environ.get("ESKER_CONFIG") or storage_root() / "config.toml").expanduser()


def _read_config() -> dict[str, Any]:
    path = config_path()
    if not path.exists() and not os.environ.get("ESKER_CONFIG"):
        return {}
    try:
        config = tomllib.loads(path.read_text(encoding="utf-8-sig"))
    except (OSError, ValueError) as error:
        raise EskerError(f"{path}: {error}. It must be a TOML file in UTF-8.") from error
    if config.pop("version", CONFIG_VERSION) != CONFIG_VERSION:
        raise EskerError(f"{path} is of another version than {CONFIG_VERSION}. Update esker.")
    return {name.replace("-", "_"): value for name, value in config.items()}


def read_settings(**given: Any) -> Settings:
    """A value of None counts as not given."""
    given = {name: value for name, value in given.items() if value is not None}
    try:
        return Settings(**given)
    except ValidationError as error:
        problem = error.errors()[0]
        name = str(problem["loc"][0])
        variable = f"ESKER_{name.upper()}"
        origin = variable if os.environ.get(variable) else str(config_path())
        where = "" if name in given else f" (from {origin})"
        if problem["type"] == "extra_forbidden":
            nearest = difflib.get_close_matches(name, Settings.model_fields, 1, 0)[0]
            raise EskerError(f"{name!r}{where} is no option. Did you mean {nearest}?") from None
        reason = problem["msg"].removeprefix("Value error, ").replace("Input should", "it should")
        raise EskerError(f"The option {name}{where} is wrong: {reason}.") from None
