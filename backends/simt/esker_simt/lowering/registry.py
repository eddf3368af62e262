"""Each op's lowering, with the shapes that its kernels can take."""

from collections.abc import Callable, Iterable, Iterator
from functools import cache
from itertools import pairwise
from typing import Any, TypeVar

from esker.tensor import Program, Tensor, doorbell, fused, ops

from ..launch import Launch, Source
from .builder import Builder, Operand, Target

Op = ops.Op
T = TypeVar("T", bound=Op)
Lowering = Callable[[T, Builder], None]
Listing = Callable[[int], Iterable[Source]]

_LOWERINGS: dict[type[Op], tuple[Lowering[Any], Callable[[Any], bool]]] = {}
_LISTINGS: list[Listing] = []


def lowers(
    kind: type[T], when: Callable[[T], bool] = lambda _: True
) -> Callable[[Lowering[T]], Lowering[T]]:
    def register(lowering: Lowering[T]) -> Lowering[T]:
        _LOWERINGS[kind] = lowering, when
        return lowering

    return register


def lists(listing: Listing) -> Listing:
    """Given the lanes, it names every Source that a module's lowerings can ask for."""
    _LISTINGS.append(listing)
    return listing


@cache
def catalogue(lanes: int) -> tuple[Source, ...]:
    """All that the kit can ask a device of this many lanes to build."""
    return tuple(dict.fromkeys(source for listing in _LISTINGS for source in listing(lanes)))


def can_lower(op: Op) -> bool:
    return type(op) in _LOWERINGS and _LOWERINGS[type(op)][1](op)


def parts_fit(op: fused.Fused) -> bool:
    return all(map(can_lower, op.parts))


def lower_parts(op: fused.Fused, builder: Builder) -> None:
    """One after the other, with what passes between them in the workspace."""
    for part in op.parts:
        for tensor in part.outputs:
            if tensor not in op.outs:
                builder.hold(tensor)
        _LOWERINGS[type(part)][0](part, builder)


def _beside_last(program: Program) -> Iterator[bool]:
    """For each op. The host's rows arrive while the card writes its own to the same tensor, and
    a commit's ops run at once, since their tensors and states never share memory."""
    if program.is_prompt or not all(op.recurrent for op in program.ops):
        for last, op in pairwise([None, *program.ops]):
            yield isinstance(last, ops.ExpertRows) and isinstance(op, doorbell.Receive)
        return
    read, written = set[Tensor](), set[Tensor]()
    for op in program.ops:
        joins = bool(written) and written.isdisjoint(op.inputs) and read.isdisjoint(op.outputs)
        if not joins:
            read, written = set(), set()
        read.update(op.inputs)
        written.update(op.outputs)
        yield joins


def lower(
    program: Program, target: Target, locate: Callable[[Operand], int], rows: int, outputs: int
) -> tuple[list[Launch], int]:
    """The launches, and the bytes of workspace that they use."""
    builder = Builder(program, target, locate, rows, outputs)
    for op, beside_last in zip(program.ops, _beside_last(program), strict=True):
        if outputs or not op.per_output:
            builder.begin_op(beside_last=beside_last)
            _LOWERINGS[type(op)][0](op, builder)
    return builder.launches, builder.workspace_bytes
