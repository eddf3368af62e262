"""Sizes the launches of kernels/matvec.cu."""

from dataclasses import dataclass, replace
from functools import cache
from typing import Any

from esker.tensor import BLOCK_TYPES
from esker_simt import Launch, Source

from .sources import own_source

_TYPES = {each.name.lower(): each for each in BLOCK_TYPES if each.quantized}
_FASTER_AS_IT_IS = "q4_0"
"""Its lanes read neighbouring bytes already, and have little to decode."""
_WARP, _SQUAD, _ADDERS, _MOST_THREADS = 32, 8, 4, 384  # as in the kernel
_WARP_WEIGHTS = 1024
_LEAST_GROUPS = 24
_SHARED_BYTES = 48 << 10
_BLOCKS_AT_ONCE = 2
_TURNS_TO_START_AND_END = 2


@dataclass(frozen=True)
class _Shape:
    teams: int
    turns: int
    shared_bytes: int


@cache
def staged_source(portable: Source) -> Source | None:
    """The kernel for that type and tile of rows, if there is one."""
    defines = dict(portable.defines)
    if not (block_type := _TYPES.get(str(defines["TYPE"]))) or defines["TYPE"] == _FASTER_AS_IT_IS:
        return None
    warp_bytes, codebook = block_type.nbytes(_WARP_WEIGHTS), block_type.codebook()
    skew = warp_bytes % 16
    return own_source(
        portable,
        AHEAD=2 if skew else 3,  # those decoders are long, and each turn ahead is a copy of one
        WARP_BYTES=warp_bytes,
        SLOT_BYTES=warp_bytes + skew,
        CODEBOOK_BYTES=0 if codebook is None else codebook.nbytes,
    )


def staged_matvec(multiprocessors: int, portable: Launch) -> Launch | None:
    """Whether it declines does not depend on the window's rows, and nor does the order of sums."""
    arguments: tuple[Any, ...] = portable.arguments
    values, scales, codebook, groups, row_bytes, rows, scale, _, _, _, with_silu, *rest = arguments
    matrices, outs, heights = rest[0::3], rest[1::3], tuple(rest[2::3])
    source, row_tiles = staged_source(portable.source), portable.blocks[1]
    if not (source and (shape := _shape(source, groups, heights, row_tiles, multiprocessors))):
        return None
    teams, per_block = shape.teams, shape.teams * shape.turns
    blocks = _blocks(heights, per_block)
    return replace(
        portable,
        source=source,
        blocks=(sum(blocks), row_tiles),
        threads=teams * groups,
        shared_bytes=shape.shared_bytes,
        arguments=(
            *(matrices[0], heights[0], blocks[0], per_block, row_bytes, teams * row_bytes),
            *(groups, -(-(1 << 16) // groups), teams, values, scales, codebook),
            *(outs[0], rows, scale, with_silu),
            *(matrices[1], outs[1], heights[1], blocks[1], matrices[2], outs[2], heights[2]),
        ),
    )


def _blocks(heights: tuple[int, ...], per_block: int) -> list[int]:
    return [-(-height // per_block) for height in heights]


@cache
def _shape(
    source: Source, groups: int, heights: tuple[int, ...], row_tiles: int, multiprocessors: int
) -> _Shape | None:
    # With whole pairs of warps, a turn's bytes are whole copies, and every turn starts alike.
    sizes = range(groups, _MOST_THREADS + 1, groups)
    threads = max((size for size in sizes if size % (2 * _WARP) == 0), default=0)
    if not threads or groups % _SQUAD or groups < _LEAST_GROUPS:
        return None
    defines: dict[str, Any] = dict(source.defines)
    teams, turn_sums = threads // groups, 4 * defines["ROW_TILE"] * threads // _SQUAD
    fixed = defines["CODEBOOK_BYTES"] + threads // _WARP * defines["AHEAD"] * defines["SLOT_BYTES"]

    def duration(turns: int) -> int:
        blocks = sum(_blocks(heights, teams * turns)) * row_tiles
        waves = -(-blocks // (_BLOCKS_AT_ONCE * multiprocessors))
        return waves * (turns + _TURNS_TO_START_AND_END)

    most = min(groups // _ADDERS, (_SHARED_BYTES - fixed) // turn_sums)
    turns = min(range(1, most + 1), key=duration)
    return _Shape(teams, turns, fixed + turns * turn_sums)
