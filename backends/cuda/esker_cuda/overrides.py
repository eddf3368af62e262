"""Kernels that use matrix cores or asynchronous copies, in place of the kit's."""

from collections.abc import Mapping
from functools import cache, partial

from esker_simt import Override, Rewrite, Tiling

from .matvec import staged_matvec
from .sources import own_source

_OLDEST = 80


@cache
def _own(portable: Tiling, tile: int, threads: int) -> Tiling:
    return Tiling(own_source(portable.source), tile, threads)


def _matmul(portable: Tiling) -> Tiling:
    return _own(portable, 128, 256)


def _attention_prompt(portable: Tiling) -> Tiling:
    return _own(portable, 64, 128)


def _attention_window(portable: Tiling) -> Tiling | None:
    """Each of four warps takes whole sixteens of a head's columns."""
    splits_evenly = dict(portable.source.defines)["HEAD"] in (64, 128, 256)
    return _own(portable, portable.tile, 128) if splits_evenly else None


def _delta_rule(portable: Tiling) -> Tiling | None:
    """A block takes 64 columns of one head."""
    return _own(portable, 64, 256) if dict(portable.source.defines)["HEAD"] in (64, 128) else None


def _is_on(name: str, architecture: int, settings: Mapping[str, str]) -> bool:
    """A setting of NAME=portable switches one off."""
    return architecture >= _OLDEST and name not in settings


def overrides_for(architecture: int, settings: Mapping[str, str]) -> dict[str, Override]:
    known: dict[str, Override] = {
        "matmul": _matmul,
        "attention_prompt": _attention_prompt,
        "attention_window": _attention_window,
        "delta_rule": _delta_rule,
    }
    return {name: known[name] for name in known if _is_on(name, architecture, settings)}


def rewrites_for(
    architecture: int, settings: Mapping[str, str], multiprocessors: int
) -> dict[str, Rewrite]:
    is_on = _is_on("matvec", architecture, settings)
    return {"matvec": partial(staged_matvec, multiprocessors)} if is_on else {}
