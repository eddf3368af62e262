"""Kernels that use matrix cores or asynchronous copies, in place of the kit's."""

from collections.abc import Mapping
from dataclasses import replace
from functools import cache, partial
from pathlib import Path

from esker_simt import Override, Rewrite, Tiling

from .matvec import staged_matvec

OWN_KERNELS = Path(__file__).with_name("kernels")
_OLDEST = 80


@cache
def _own(portable: Tiling, tile: int, threads: int) -> Tiling:
    file = OWN_KERNELS / portable.source.path.with_suffix(".cu").name
    return Tiling(replace(portable.source, file=str(file)), tile, threads)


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


def overrides_for(architecture: int, settings: Mapping[str, str]) -> dict[str, Override]:
    """A setting of NAME=portable switches one off."""
    known: dict[str, Override] = {
        "matmul": _matmul,
        "attention_prompt": _attention_prompt,
        "attention_window": _attention_window,
        "delta_rule": _delta_rule,
    }
    return {name: known[name] for name in known if architecture >= _OLDEST and name not in settings}


def rewrites_for(
    architecture: int, settings: Mapping[str, str], multiprocessors: int
) -> dict[str, Rewrite]:
    is_on = architecture >= _OLDEST and "matvec" not in settings
    return {"matvec": partial(staged_matvec, multiprocessors)} if is_on else {}
