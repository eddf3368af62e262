"""The device by which all others are judged."""

from dataclasses import astuple, dataclass, fields, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ..host import available_memory
from ..tensor import Bindings, BlockType, ExpertBank, Program, Weight
from ..tensor.ops import Op
from ..tensor.reference import Frame, evaluate, has_reference
from .host import HostDevice
from .interface import DeviceInfo, Executable


@dataclass(frozen=True)
class _Interpreter:
    program: Program
    bindings: Bindings

    def launch(self, rows: int, outputs: int) -> None:
        frame = Frame(self.bindings, rows, outputs)
        with np.errstate(all="ignore"):  # dead rows may hold anything
            for op in self.program.ops:
                if outputs or not op.per_output:
                    evaluate(op, frame)


class ReferenceDevice(HostDevice):
    """Runs the float64 references: slow, and right by definition."""

    def __init__(self, precision: str = "float32") -> None:
        """That of the device to be judged. One of 16 bits does not round activations to int8."""
        self._rounds = precision == "float32"
        self.info = DeviceInfo(
            "reference", 0, "float64 references", np.__version__, available_memory(), is_host=True
        )

    def supports(self, op: Op) -> bool:
        return has_reference(op)

    def compile(self, program: Program, bindings: Bindings) -> Executable:
        ops = program.ops if self._rounds else _unrounded(program.ops)
        return _Interpreter(replace(program, ops=ops), bindings)


class _Unrounded(BlockType):
    @property
    def quantized(self) -> bool:
        return False

    def decode(self, rows: NDArray[np.uint8]) -> NDArray[np.float32]:
        return BlockType(*astuple(self)).decode(rows)


def _unrounded(value: Any) -> Any:
    """The same, with weights that meet activations as they are."""
    if isinstance(value, tuple):
        return tuple(map(_unrounded, value))
    if isinstance(value, Weight):
        return replace(value, type=_Unrounded(*astuple(value.type)))
    if isinstance(value, Op | ExpertBank):
        names = [each.name for each in fields(value) if each.init]
        return replace(value, **{name: _unrounded(getattr(value, name)) for name in names})
    return value
