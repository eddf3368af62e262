"""Collects the launches of one run of a Program, and hands out its workspace."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, replace

from esker.tensor import (
    WINDOW_ROWS,
    WORKSPACE,
    BlockType,
    Extent,
    Program,
    Table,
    Tensor,
    Weight,
    aligned,
    doorbell,
    fused,
    ops,
)

from ..launch import NULL, Address, Launch, Order, Override, Source, Tiling

THREADS = 256
_ORDER_BYTES = 32

Operand = Tensor | Weight | Table
Argument = Operand | Address | int | float
Codes = tuple[Argument, Argument]
"""Where a tensor's int8 codes are, and their scales."""


@dataclass(frozen=True)
class Target:
    """What the lowering must know of a device."""

    lanes: int
    watchdog: bool
    overrides: Mapping[str, Override]
    spin_rounds: int = 0
    """How long a kernel waits for the host. 0 if it cannot."""
    codebook: Callable[[BlockType], Address] = lambda _: NULL
    """Where a type's codebook is on the device. NULL if it has none."""


def blocks_for(count: int, per_block: int) -> int:
    return -(-count // per_block)


class Builder:
    def __init__(
        self,
        program: Program,
        target: Target,
        locate: Callable[[Operand], int],
        rows: int,
        outputs: int,
    ) -> None:
        self.target, self._program, self._locate = target, program, locate
        self._rows = {Extent.ROWS: rows, Extent.OUTPUTS: outputs}
        self.launches: list[Launch] = []
        self._held: dict[Operand, Table] = {}

        # The start of the workspace lasts from op to op. It has the codes of the latest tensors,
        # two of them in a window, and the orders that are being carried out in the background.
        self._needs_codes = set(_quantized_inputs(program))
        self._end = self.workspace_bytes = 0
        most = max((program.capacity(t) * t.width for t in self._needs_codes), default=0)
        places = [self.take_codes(most) for _ in range(1 if program.is_prompt else 2)]
        self._coded: list[tuple[Tensor | None, Codes]] = [(None, place) for place in places]
        rings = (op for op in program.ops if isinstance(op, doorbell.Ring))
        choices = max((ring.bank.top_k for ring in rings), default=0)
        self.orders = self.take(program.rows * choices * _ORDER_BYTES), self.take(4 * bool(choices))
        self._shared_end = self._end
        self._order = Order.NEXT

    def begin_op(self, *, beside_last: bool = False) -> None:
        """`beside_last` is for an op of one launch and no workspace, beside the latest launch."""
        self._end = self._shared_end
        if beside_last:
            self._order = Order.BESIDE_LAST

    def rows(self, tensor: Tensor) -> int:
        return self._rows[tensor.extent]

    def most_rows(self, tensor: Tensor) -> int:
        return self._program.capacity(tensor)

    def is_prompt(self, tensor: Tensor) -> bool:
        return self.most_rows(tensor) > WINDOW_ROWS

    def tiling(self, source: Source, tile: int, threads: int = THREADS) -> Tiling:
        """The vendor's override of this file if it has one, else the file itself."""
        portable = Tiling(source, tile, threads)
        override = self.target.overrides.get(source.path.stem)
        return (override and override(portable)) or portable

    def take(self, nbytes: int) -> Table:
        """Workspace for this op alone."""
        start, self._end = self._end, self._end + aligned(nbytes)
        self.workspace_bytes = max(self.workspace_bytes, self._end)
        return WORKSPACE.at(start)

    def hold(self, tensor: Tensor) -> None:
        """Gives a place in this op's workspace to a tensor that has none of its own."""
        self._held[tensor] = self.take(self.rows(tensor) * tensor.row_bytes)

    def take_codes(self, values: int) -> tuple[Table, Table]:
        return self.take(values), self.take(values // 4)

    def codes_to_write(self, tensor: Tensor) -> Codes:
        """For a kernel that writes its result's codes in passing: nulls if nothing wants them."""
        if tensor not in self._needs_codes:
            return NULL, NULL
        place = self._coded.pop(0)[1]
        self._coded.append((tensor, place))
        return place

    def activations(self, tensor: Tensor, quantized: bool) -> Codes:
        """The `values` and `scales` of a matrix kernel, quantising now if nothing has."""
        if not quantized:
            return tensor, NULL
        for coded, place in self._coded:
            if coded is tensor:
                return place
        self._quantize(tensor, place := self.codes_to_write(tensor))
        return place

    def codes_apart(self, tensor: Tensor) -> Codes:
        """Quantises it now, into this op's workspace."""
        codes = self.take_codes(self.rows(tensor) * tensor.width)
        self._quantize(tensor, codes)
        return codes

    def _quantize(self, tensor: Tensor, codes: Codes) -> None:
        self.launch(Source("rows.c"), "quantize", self.rows(tensor), tensor, *codes, tensor.width)

    @contextmanager
    def side_by_side(self) -> Iterator[None]:
        """None of the launches made in here touches what another writes."""
        later = slice(len(self.launches) + 1, None)
        yield
        self._reorder(later, Order.BESIDE_LAST)

    @contextmanager
    def in_background(self) -> Iterator[None]:
        """Until `await_background`, no op touches what these write, or writes what they read."""
        own = slice(len(self.launches), None)
        yield
        self._reorder(own, Order.BACKGROUND)

    def await_background(self) -> None:
        self._order = Order.AFTER_ALL

    def _reorder(self, some: slice, order: Order) -> None:
        self.launches[some] = [replace(each, order=order) for each in self.launches[some]]

    def launch(
        self,
        source: Source,
        name: str,
        blocks: int | tuple[int, int],
        *arguments: Argument,
        threads: int = THREADS,
    ) -> None:
        values = tuple(
            Address(self._locate(self._held.get(each, each))) if isinstance(each, Operand) else each
            for each in arguments
        )
        grid = (blocks, 1) if isinstance(blocks, int) else blocks
        self.launches.append(Launch(source, name, grid, threads, values, self._order))
        self._order = Order.NEXT


def _quantized_inputs(program: Program) -> Iterator[Tensor]:
    groups = (op.parts if isinstance(op, fused.Fused) else (op,) for op in program.ops)
    for op in (part for group in groups for part in group if not ops.is_wide(part)):
        if isinstance(op, ops.MatMul) and any(weight.type.quantized for weight in op.weights):
            yield op.x
        if isinstance(op, ops.ExpertRows) and any(t.quantized for t in op.bank.types[:2]):
            yield op.x
