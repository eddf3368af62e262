"""Turns ops into the records of esker_cpu.h, and says which shapes the kernels take."""

from collections.abc import Iterator
from typing import Any

from esker.tensor import (
    PAGES,
    STATES,
    Bindings,
    Program,
    Table,
    Tensor,
    Weight,
    ops,
)

from .library import interface

Record = tuple[str, dict[str, Any]]
"""A member of esker_op's union, and its fields. Operands stand for their addresses."""


def can_lower(op: ops.Op, library: Any) -> bool:
    def multiplies(*weights: Weight) -> bool:
        multiples = [library.esker_cpu_row_multiple(weight.type.id) for weight in weights]
        return all(m and w.shape[-1] % m == 0 for m, w in zip(multiples, weights, strict=True))

    def is_head_size(size: int) -> bool:
        return bool(size % 32 == 0 and 0 < size <= library.ESKER_MAX_HEAD_SIZE)

    has_plain_constants = all(weight.type.name == "F32" for weight in op.constants)
    match op:
        case ops.Embed() | ops.MatMul():
            return multiplies(*op.constants)
        case ops.ExpertRows():
            return multiplies(*op.bank.parts)
        case ops.Rope():
            return has_plain_constants and op.head_size <= library.ESKER_MAX_HEAD_SIZE
        case ops.StoreKV():
            return is_head_size(op.layout.head_size)
        case ops.Attention():
            group = op.queries.width // (op.layout.heads * op.layout.head_size)
            return is_head_size(op.layout.head_size) and group <= library.ESKER_MAX_QUERY_GROUP
        case ops.DeltaRule():
            return has_plain_constants and is_head_size(op.head_size)
        case (
            ops.RmsNorm()
            | ops.Add()
            | ops.Route()
            | ops.Combine()
            | ops.SelectRows()
            | ops.Sample()
        ):
            return has_plain_constants
    return False


def lower(program: Program, library: Any, bindings: Bindings | None) -> Any:
    """An array of esker_op. With no bindings its addresses are null, which is enough for sizes."""
    ffi = interface()

    def bound(value: Any) -> Any:
        match value:
            case Tensor() | Weight() | Table():
                return ffi.cast("void *", bindings[value] if bindings else 0)
            case dict():
                return {name: bound(field) for name, field in value.items()}
            case list():
                return [bound(item) for item in value]
        return value

    records = [
        {
            "kind": getattr(library, f"ESKER_{kind.upper()}"),
            "on_outputs": op.per_output,
            kind: bound(fields),
        }
        for op in program.ops
        for kind, fields in _records(op, program, library)
    ]
    return ffi.new("esker_op[]", records)


def _same(op: ops.Op, names: str) -> dict[str, Any]:
    """The fields that a record has just as the op does."""
    return {name: getattr(op, name) for name in names.split()}


def _matrix(weight: Weight) -> dict[str, Any]:
    rows, columns = weight.shape
    return {"data": weight, "type": weight.type.id, "rows": rows, "columns": columns}


def _kv(op: ops.StoreKV | ops.Attention) -> dict[str, Any]:
    layout = op.layout
    place = {"offset": layout.offset, "heads": layout.heads, "head_size": layout.head_size}
    return _same(op, "positions sequences") | place | {"pages": PAGES}


def _records(op: ops.Op, program: Program, library: Any) -> Iterator[Record]:
    fields: dict[str, Any]
    match op:
        case ops.Embed():
            yield "embed", _same(op, "tokens scale out") | {"weight": _matrix(op.weight)}
        case ops.RmsNorm():
            fields = {"width": op.x.width, "length": op.weight.shape[0]}
            yield "rms_norm", _same(op, "x weight epsilon out") | fields
        case ops.MatMul():
            for first in range(0, len(op.weights), library.ESKER_MATMUL_WEIGHTS):
                some = slice(first, first + library.ESKER_MATMUL_WEIGHTS)
                weights = [_matrix(weight) for weight in op.weights[some]]
                fields = {"count": len(weights), "weights": weights, "outs": list(op.outs[some])}
                yield "matmul", _same(op, "x scale") | fields
        case ops.Add():
            yield "add", _same(op, "x branch scale out") | {"width": op.x.width}
        case ops.Rope():
            fields = {"width": op.x.width, "pairs": op.turns.shape[0]}
            yield "rope", _same(op, "x positions turns head_size adjacent out") | fields
        case ops.StoreKV():
            yield "store_kv", _same(op, "keys values") | {"kv": _kv(op)}
        case ops.Attention():
            heads = op.queries.width // op.layout.head_size
            fields = {"kv": _kv(op), "heads": heads, "is_prompt": program.is_prompt}
            yield "attention", _same(op, "queries scale out") | fields
        case ops.DeltaRule():
            fields = _same(op, "queries keys values alpha beta positions sequences settled")
            fields |= _same(op, "decay_rate decay_bias head_size offset out") | {"states": STATES}
            fields["key_heads"] = op.keys.width // op.head_size
            fields["value_heads"] = op.values.width // op.head_size
            yield "delta_rule", fields
        case ops.Route():
            fields = {"experts": op.logits.width, "top_k": op.ids.width}
            yield "route", _same(op, "logits positions ids weights") | fields
        case ops.ExpertRows():
            bank = op.bank
            fields = {"table": bank.table, "types": [each.id for each in bank.types]}
            fields |= {"hidden": bank.hidden, "width": bank.width, "experts": bank.count}
            yield "expert_rows", _same(op, "x ids out") | fields | {"top_k": op.ids.width}
        case ops.Combine():
            fields = {"width": op.out.width, "top_k": op.weights.width}
            yield "combine", _same(op, "rows weights out") | fields
        case ops.SelectRows():
            yield "select_rows", _same(op, "x index out") | {"width": op.x.width}
        case ops.Sample():
            fields = {"tokens": op.logits.width, "settings_width": op.settings.width}
            fields["adjustments_width"] = op.adjustments.width
            yield "sample", _same(op, "logits settings adjustments out") | fields
