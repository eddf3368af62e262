"""The pass that cuts a Program in two: a device's half, and the half that the CPU runs for it."""

from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import groupby

from ..tensor import Extent, Program, Tensor
from ..tensor.ops import ExpertRows, Op


@dataclass(frozen=True, eq=False)
class OnHost(Op):
    """In the device's half, a run of the CPU's ops and the tensors that cross for it."""

    writes = ("gives",)

    parts: tuple[Op, ...]
    needs: tuple[Tensor, ...]
    gives: tuple[Tensor, ...]

    @property
    def per_output(self) -> bool:
        return any(part.per_output for part in self.parts)


@dataclass(frozen=True, eq=False)
class Crossing(Op):
    """In the CPU's half, marks where tensors arrive or leave, so that they have memory then."""

    writes = ("arriving",)

    arriving: tuple[Tensor, ...] = ()
    leaving: tuple[Tensor, ...] = ()


def computing(program: Program) -> Program:
    """The ops that this half's own device runs."""
    return program.only(lambda op: not isinstance(op, OnHost | Crossing))


def cut_around(program: Program, *kinds: type[Op]) -> list[Program]:
    """Each op of these kinds is a piece of its own."""
    return program.cut(lambda *pair: any(isinstance(op, kinds) for op in pair))


def cut_in_two(program: Program, on_host: Collection[Op]) -> tuple[Program, Program | None]:
    """Each half takes the inputs that it reads, and gives the outputs that it writes."""
    if not on_host:
        return program, None
    device_ops: list[Op] = []
    host_ops: list[Op] = []
    device_reads = _reads(op for op in program.ops if op not in on_host)
    at_hand = set(program.inputs.values()) | _writes(on_host)

    def visit_host(parts: Sequence[Op], reads: Iterable[Tensor]) -> None:
        needs = tuple(tensor for tensor in dict.fromkeys(reads) if tensor not in at_hand)
        gives = tuple(t for part in parts for t in part.outputs if t in device_reads)
        at_hand.update(needs)
        if parts or needs:
            device_ops.append(OnHost(tuple(parts), needs, gives))
            host_ops.extend([Crossing(arriving=needs), *parts, Crossing(leaving=gives)])

    # A prompt's head runs once for each group of outputs, so the rows that it picks from cross
    # before it.
    head_reads = [t for op in program.ops if op.per_output and op in on_host for t in op.inputs]
    placed = zip(program.ops, _with_banks_renumbered(program.ops, on_host), strict=True)
    for (hosted, is_head), run in groupby(placed, lambda p: (p[0] in on_host, p[0].per_output)):
        parts = [op for _, op in run]
        if is_head:
            visit_host([], (tensor for tensor in head_reads if tensor.extent is Extent.ROWS))
        if hosted:
            visit_host(parts, (tensor for part in parts for tensor in part.inputs))
        else:
            device_ops += parts
    return _half(program, device_ops), _half(program, host_ops)


def _reads(ops: Iterable[Op]) -> set[Tensor]:
    return {tensor for op in ops for tensor in op.inputs}


def _writes(ops: Iterable[Op]) -> set[Tensor]:
    return {tensor for op in ops for tensor in op.outputs}


def _with_banks_renumbered(ops: Sequence[Op], on_host: Collection[Op]) -> Iterator[Op]:
    """Each half has a table of its own experts."""
    earlier: dict[bool, list[int]] = {False: [], True: []}
    for op in ops:
        if isinstance(op, ExpertRows):
            counts = earlier[op in on_host]
            yield replace(op, bank=replace(op.bank, layer=len(counts), first=sum(counts)))
            counts.append(op.bank.count)
        else:
            yield op


def _half(whole: Program, ops: Sequence[Op]) -> Program:
    half = replace(whole, ops=tuple(ops))
    reads, writes = _reads(ops), _writes(computing(half).ops)
    return replace(
        half,
        inputs={name: tensor for name, tensor in whole.inputs.items() if tensor in reads},
        outputs={name: tensor for name, tensor in whole.outputs.items() if tensor in writes},
    )
