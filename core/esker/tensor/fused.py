"""Fused ops: each stands for a run of plain ops, on a device that can do them in one go."""

from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

from .operands import Tensor
from .ops import Add, Combine, Gate, Inject, MatMul, MixStreams, Op, RmsNorm, Rope
from .program import Program
from .weight import Weight


@dataclass(frozen=True, eq=False)
class Fused(Op):
    """Defined by running `parts` in order. `outs` are the results that anything else reads."""

    writes = ("outs",)

    parts: tuple[Op, ...]
    outs: tuple[Tensor, ...]

    @staticmethod
    def matches(parts: Sequence[Op]) -> bool:
        raise NotImplementedError

    @cached_property
    def inputs(self) -> list[Tensor]:
        made = {tensor for part in self.parts for tensor in part.outputs}
        return [tensor for part in self.parts for tensor in part.inputs if tensor not in made]

    @cached_property
    def constants(self) -> list[Weight]:
        return [weight for part in self.parts for weight in part.constants]


@dataclass(frozen=True, eq=False)
class AddNorm(Fused):
    """A residual sum and the norm of the whole of it. Writes both."""

    parts: tuple[Add, RmsNorm]

    @staticmethod
    def matches(parts: Sequence[Op]) -> bool:
        match parts:
            case [Add() as add, RmsNorm() as norm]:
                return norm.x is add.out and norm.weight.shape == (norm.x.width,)
        return False


@dataclass(frozen=True, eq=False)
class CombineAddNorm(Fused):
    """The experts' sum as the branch of an AddNorm."""

    parts: tuple[Combine, Add, RmsNorm]

    @staticmethod
    def matches(parts: Sequence[Op]) -> bool:
        match parts:
            case [Combine() as combine, Add() as add, norm]:
                return add.branch is combine.out is not add.x and AddNorm.matches([add, norm])
        return False


@dataclass(frozen=True, eq=False)
class NormRope(Fused):
    """A norm per head, then the rotation."""

    tolerance = Rope.tolerance

    parts: tuple[RmsNorm, Rope]

    @staticmethod
    def matches(parts: Sequence[Op]) -> bool:
        match parts:
            case [RmsNorm() as norm, Rope() as rope]:
                return rope.x is norm.out and norm.weight.shape == (rope.head_size,)
        return False


@dataclass(frozen=True, eq=False)
class InjectNorm(Fused):
    """A branch added to every stream, and each stream's norm. Writes both."""

    parts: tuple[Inject, RmsNorm]

    @staticmethod
    def matches(parts: Sequence[Op]) -> bool:
        match parts:
            case [Inject() as inject, RmsNorm() as norm]:
                return norm.x is inject.out and norm.length == inject.branch.width
        return False


@dataclass(frozen=True, eq=False)
class NormGate(Fused):
    """A norm, then a gate on its result."""

    parts: tuple[RmsNorm, Gate]

    @staticmethod
    def matches(parts: Sequence[Op]) -> bool:
        match parts:
            case [RmsNorm() as norm, Gate() as gate]:
                return gate.x is norm.out is not gate.gate
        return False


@dataclass(frozen=True, eq=False)
class CombineInject(Fused):
    """The experts' sum, with a shared expert's share added to it."""

    parts: tuple[Combine, Inject]

    @staticmethod
    def matches(parts: Sequence[Op]) -> bool:
        match parts:
            case [Combine() as combine, Inject() as inject]:
                return inject.streams is combine.out is not inject.branch and (
                    inject.strengths.width == 1
                )
        return False


@dataclass(frozen=True, eq=False)
class ProjectSilu(Fused):
    """Products, the first of which goes through SiLU."""

    tolerance = MatMul.tolerance

    parts: tuple[MatMul, Gate]

    @staticmethod
    def matches(parts: Sequence[Op]) -> bool:
        match parts:
            case [MatMul(wide=False) as product, Gate() as gate]:
                return gate.x is gate.gate is product.outs[0] and not gate.silu
        return False


@dataclass(frozen=True, eq=False)
class ProjectMix(Fused):
    """A product as the gates of a mix of streams."""

    tolerance = MatMul.tolerance

    parts: tuple[MatMul, MixStreams]

    @staticmethod
    def matches(parts: Sequence[Op]) -> bool:
        match parts:
            case [MatMul(wide=False) as product, MixStreams() as mix]:
                return product.outs == (mix.gates,) and mix.streams is not mix.gates
        return False


# The kind, how many parts it has, and how many of the first parts' results it never writes.
_FUSIONS: tuple[tuple[type[Fused], int, int], ...] = (
    (CombineAddNorm, 3, 1),
    (AddNorm, 2, 0),
    (NormRope, 2, 1),
    (InjectNorm, 2, 0),
    (NormGate, 2, 1),
    (CombineInject, 2, 1),
    (ProjectSilu, 2, 1),
    (ProjectMix, 2, 1),
)


def fuse(program: Program, supports: Callable[[Op], bool]) -> Program:
    readers = Counter(tensor for each in program.ops for tensor in set(each.inputs))
    readers.update(program.outputs.values())

    def fused_at(start: int) -> Fused | None:
        for kind, length, unwritten in _FUSIONS:
            parts = program.ops[start : start + length]
            if not kind.matches(parts):
                continue
            results = tuple(tensor for part in parts for tensor in part.outputs)
            if all(readers[tensor] == 1 for tensor in results[:unwritten]):
                candidate = kind(parts, results[unwritten:])
                if supports(candidate):
                    return candidate
        return None

    ops: list[Op] = []
    at = 0
    while at < len(program.ops):
        fused = fused_at(at)
        ops.append(fused or program.ops[at])
        at += len(fused.parts) if fused else 1
    return replace(program, ops=tuple(ops))
