"""Turns the kit's launches of `matvec` into those of kernels/matvec.cu."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cache
from typing import Any

from esker.tensor import BLOCK_TYPES, aligned, ops
from esker_simt import Address, Launch, Order, Source

from .sources import own_source

_TYPES = {each.name.lower(): each for each in BLOCK_TYPES}
_OWN_DECODERS = {"q3_k": 0, "iq4_nl": 0, "iq4_xs": 0, "iq3_s": 32 << 10}
"""Those in kernels/staged, and the bytes of their tables."""
_WARP, _SQUAD, _SECTOR, _LINE, _FLOATS_IN_A_GROUP = 32, 8, 32, 128, 8  # as in the kernels
_LEAST_GROUPS = 24
_MOST_THREADS, _SHARED_BYTES = 384, 49 << 10
"""Of each of two blocks on a multiprocessor, or half of what a lone block has."""
_MOST_BYTES = 1 << 30
"""The kernel counts a matrix's bytes in 32 bits, and some way past its end."""
_MOST_TURNS = 32
_TURNS_TO_START_AND_END = 2
_NOTHING_NEXT = Address(0), 0


@dataclass(frozen=True)
class _Shape:
    blocks: tuple[int, ...]
    threads: int
    shared_bytes: int


@cache
def staged_source(portable: Source, groups: int, matrices: int) -> Source | None:
    """The kernel for that type, tile of rows and width, if there is one."""
    # With whole pairs of warps, a turn's bytes are whole copies.
    sizes = range(groups, _MOST_THREADS + 1, groups)
    threads = max((size for size in sizes if size % (2 * _WARP) == 0), default=0)
    if not threads or groups % _SQUAD or groups < _LEAST_GROUPS:
        return None
    given = dict(portable.defines)
    name, kind = str(given["TYPE"]), _TYPES[str(given["TYPE"])]
    if name == "iq3_s" and given["ROW_TILE"] == 1:
        threads *= 2  # so that a multiprocessor fills only one table
    group = ops.ACTIVATION_BLOCK if kind.quantized else _FLOATS_IN_A_GROUP
    warp_bytes, codebook = kind.nbytes(_WARP * group), kind.codebook()
    return own_source(
        portable,
        GROUPS=groups,
        MATRICES=matrices,
        TEAMS=threads // groups,
        DECODING=f'"staged/{name if name in _OWN_DECODERS else "kit"}.h"',
        TABLE_BYTES=_OWN_DECODERS.get(name, 0 if codebook is None else codebook.nbytes),
        WARP_BYTES=warp_bytes,
        AHEAD=8 if name == "q2_0" else 4 if warp_bytes < 1024 else 2,  # about 2 KiB for a warp
    )


def staged_matvec(multiprocessors: int, portable: Launch) -> Launch | None:
    """Whether it declines does not depend on the window's rows, and nor does the order of sums."""
    arguments: tuple[Any, ...] = portable.arguments
    values, scales, codebook, groups, row_bytes, rows, scale, _, _, _, with_silu, *rest = arguments
    heights, row_tiles = tuple(rest[2::3]), portable.blocks[1]
    source = staged_source(portable.source, groups, sum(map(bool, heights)))
    if not source or max(heights) * row_bytes > _MOST_BYTES:
        return None
    shape = _shape(source, heights, row_tiles, multiprocessors)
    matrices = zip(rest[0::3], rest[1::3], heights, shape.blocks, strict=True)
    return replace(
        portable,
        source=source,
        blocks=(sum(shape.blocks), row_tiles),
        threads=shape.threads,
        shared_bytes=shape.shared_bytes,
        arguments=(
            *(*_NOTHING_NEXT, rows, values, scales, codebook, scale, with_silu),
            *(argument for matrix in matrices for argument in matrix),
        ),
    )


def with_prefetches(launches: Sequence[Launch], multiprocessors: int) -> list[Launch]:
    """Tells each staged launch which matrix is the first to be read after it has ended."""
    told = []
    following = earliest = _NOTHING_NEXT
    for launch in reversed(launches):
        told.append(_told(launch, *following, multiprocessors) if _is_staged(launch) else launch)
        if launch.name == "matvec":
            earliest = _first_matrix(launch)
        if launch.order is not Order.BESIDE_LAST:
            following = earliest
    return told[::-1]


def _told(launch: Launch, address: Address, nbytes: int, multiprocessors: int) -> Launch:
    """Each thread of its last wave fetches a sector."""
    wave = _blocks_at_once(launch.threads, launch.shared_bytes) * multiprocessors
    nbytes = min(nbytes, wave * launch.threads * _SECTOR)
    return replace(launch, arguments=(address, nbytes, *launch.arguments[2:]))


def _blocks_at_once(threads: int, shared_bytes: int) -> int:
    return 2 if threads <= _MOST_THREADS and shared_bytes <= _SHARED_BYTES else 1


def _is_staged(launch: Launch) -> bool:
    return launch.source.path.name == "matvec.cu"


def _first_matrix(launch: Launch) -> tuple[Address, int]:
    """Its address and bytes."""
    arguments: tuple[Any, ...] = launch.arguments
    if _is_staged(launch):
        defines: dict[str, Any] = dict(launch.source.defines)
        address, _, height = arguments[8:11]
        row_bytes = defines["GROUPS"] * defines["WARP_BYTES"] // _WARP
    else:
        (address, _, height), row_bytes = arguments[11:14], arguments[4]
    return address, height * row_bytes


@cache
def _shape(
    source: Source, heights: tuple[int, ...], row_tiles: int, multiprocessors: int
) -> _Shape:
    defines: dict[str, Any] = dict(source.defines)
    teams, groups, row_tile = defines["TEAMS"], defines["GROUPS"], defines["ROW_TILE"]
    threads, warp_bytes, ahead = teams * groups, defines["WARP_BYTES"], defines["AHEAD"]
    warps, turn_sums = threads // _WARP, 4 * row_tile * threads // _SQUAD
    slot = aligned(warp_bytes + warp_bytes % 16, _LINE)
    before_sums = defines["TABLE_BYTES"] + warps * (ahead * slot + _LINE)
    at_once = _blocks_at_once(threads, before_sums)
    wave = at_once * multiprocessors
    in_step = _LINE // math.gcd(_LINE, warps * warp_bytes)  # so many blocks read whole lines

    def blocks(turns: int) -> list[int]:
        fewest = (-(-height // (teams * turns)) for height in heights)
        return [aligned(each, in_step if turns > 1 else 1) for each in fewest]

    def duration(turns: int) -> int:
        return -(-sum(blocks(turns)) * row_tiles // wave) * (turns + _TURNS_TO_START_AND_END)

    with_room = (2 * _SHARED_BYTES // at_once - before_sums) // turn_sums // ahead * ahead
    with_a_thread_for_each_result = groups // row_tile
    most = min(_MOST_TURNS, max(with_room, ahead), with_a_thread_for_each_result)
    turns = min(range(1, most + 1), key=duration)
    counts = blocks(turns)
    if turns > 1:  # the rest of the wave spares some blocks their last turn
        counts[0] += max(0, wave // row_tiles - sum(counts)) // in_step * in_step
    return _Shape(tuple(counts), threads, before_sums + aligned(turns, ahead) * turn_sums)
