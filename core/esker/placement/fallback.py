"""Chooses the ops that the CPU runs in a device's stead, and says what that costs."""

from collections.abc import Callable, Collection, Iterable, Sequence
from itertools import groupby

from ..errors import EskerError, UnavailableError
from ..host.sizes import format_size
from ..tensor import BLOCK_TYPES, PAGE_TOKENS, PAGES, Program, Table
from ..tensor.fused import Fused, fuse
from ..tensor.operands import KV_FORMATS
from ..tensor.ops import ExpertRows, MatMul, Op
from .cutting import Crossing, OnHost, computing, cut_in_two
from .limits import bytes_per_token
from .plan import Fallback, Machine, StagePlan, Wishes


def is_named(op: Op, names: Iterable[str]) -> bool:
    """A name is the op's class, and any of the other words that it prints, in either case."""
    kind, *words = str(op).lower().split()
    wanted = (name.lower().split() for name in names)
    return any(
        name[0] in (kind, type(op).__name__.lower()) and set(name[1:]) <= set(words)
        for name in wanted
    )


def check_op_names(names: Iterable[str], program: Program) -> None:
    """A name may be of an op that only other models have, so that one setting serves all."""
    kinds = {kind.__name__.lower() for kind in {*_kinds_of(Op)} - {OnHost, Crossing}}
    forms = {name.lower() for name in (*(each.name for each in BLOCK_TYPES), *KV_FORMATS, "wide")}
    for name in names:
        kind, *words = name.lower().split() or [""]
        if kind in kinds and set(words) <= forms:
            continue
        if not kind or not any(is_named(op, [name]) for op in program.ops):
            known = ", ".join(sorted({str(op) for op in program.ops}))
            raise EskerError(f"--on-cpu: no op is called {name!r}. Choose from {known}.")


def _kinds_of(base: type[Op]) -> list[type[Op]]:
    return [each for kind in base.__subclasses__() for each in _kinds_of(kind) or [kind]]


def usable_ops(machine: Machine, wishes: Wishes) -> Callable[[Op], bool]:
    """Those that the device has, and that are not switched off."""
    names = wishes.on_cpu if machine.cpu else ()
    return lambda op: (
        not any(is_named(each, names) for each in (op, *_parts(op))) and machine.supports(op)
    )


def divide(program: Program, machine: Machine, wishes: Wishes) -> tuple[Program, Fallback | None]:
    """The device's half of the Program, fused, and the CPU's if it has one."""
    usable, label = usable_ops(machine, wishes), machine.device.label
    fused = fuse(program, usable)
    lacking = [op for op in fused.ops if not usable(op)]
    tables = _tables(lacking)
    if wishes.kv_place == "host" and not (machine.device.maps_pinned or machine.device.is_host):
        tables |= _tables(program.ops) & {PAGES}
    if not lacking and not tables:
        return fused, None
    if not machine.cpu:
        what = lacking[0] if lacking else "attention over pages in RAM"
        raise UnavailableError(f"{label} cannot run this model's {what}. Try another --backend.")

    def stays(op: Op) -> bool:
        return not _tables([op]) & tables and usable(op)

    cpu = machine.cpu
    program = fuse(program, stays)
    moved = {op for op in program.ops if not stays(op)}
    if op := next((op for op in program.ops if op in moved and not cpu.supports(op)), None):
        raise UnavailableError(
            f"Neither {label} nor the CPU can run this model's {op}. Use another model file."
        )
    if not any(_is_heavy(op) for op in program.ops if op not in moved):
        raise UnavailableError(
            f"{label} can run none of this model's matrices, experts or attention."
            " Use --backend cpu."
        )
    moved |= _not_worth_a_crossing(program, moved, cpu.supports)
    device_half, host_half = cut_in_two(program, moved)
    assert host_half
    return device_half, Fallback(host_half, _names(lacking), frozenset(tables))


def _parts(op: Op) -> Sequence[Op]:
    return op.parts if isinstance(op, Fused) else (op,)


def _tables(ops: Iterable[Op]) -> set[Table]:
    """The ops that share a table of state stay together."""
    return {part.state for op in ops for part in _parts(op) if part.state}


def _is_heavy(op: Op) -> bool:
    return any(isinstance(part, MatMul | ExpertRows) or part.state for part in _parts(op))


def _not_worth_a_crossing(
    program: Program, moved: Collection[Op], cpu_supports: Callable[[Op], bool]
) -> set[Op]:
    runs = [list(run) for gone, run in groupby(program.ops, moved.__contains__) if not gone]
    light = (run for run in runs if not any(map(_is_heavy, run)) and all(map(cpu_supports, run)))
    return {op for run in light for op in run}


def _names(ops: Iterable[Op]) -> tuple[str, ...]:
    return tuple(dict.fromkeys(map(str, ops)))


def describe_fallback(plan: StagePlan) -> str:
    """Which ops the CPU runs, and what each token pays for it."""
    assert plan.fallback
    host, lacking = computing(plan.fallback.program), plan.fallback.lacking
    cause = f"does not run {', '.join(lacking)}" if lacking else "cannot read pages in RAM"
    on_host, on_device = (sum(bytes_per_token(each, 0).values()) for each in (host, plan.window))
    stops = sum(isinstance(op, OnHost) and bool(op.parts) for op in plan.window.ops)
    crossings = (op for op in plan.fallback.program.ops if isinstance(op, Crossing))
    crossing = sum(tensor.row_bytes for op in crossings for tensor in op.arriving + op.leaving)
    costs = [
        f"{stops} {'stop' if stops == 1 else 'stops'} of {plan.device}",
        f"{format_size(crossing)} of copies",
        f"{format_size(on_host)} of weights read from RAM"
        f" ({on_host / max(1, on_host + on_device):.0%} of all)",
    ]
    if PAGES in plan.fallback.tables:
        per_token = format_size(plan.state.page.nbytes // PAGE_TOKENS)
        costs.append(f"{per_token} more for each token before it")
    return (
        f"{plan.device} {cause}, so the CPU runs {', '.join(_names(host.ops))}."
        f" For each token that costs {', '.join(costs[:-1])} and {costs[-1]}."
    )
