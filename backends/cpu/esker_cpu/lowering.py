"""Turns ops into the records of esker_cpu.h, and says which shapes the kernels take."""

from collections.abc import Iterator, Sequence
from typing import Any

from esker.tensor import (
    PAGES,
    STATES,
    Bindings,
    BlockType,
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
    def decodes(kind: BlockType, width: int) -> bool:
        multiple = library.esker_cpu_row_multiple(kind.id)
        return bool(multiple and width % multiple == 0)

    def multiplies(*weights: Weight) -> bool:
        return all(decodes(weight.type, weight.shape[-1]) for weight in weights)

    def is_head_size(size: int) -> bool:
        return bool(size % 32 == 0 and 0 < size <= library.ESKER_MAX_HEAD_SIZE)

    has_plain_constants = all(weight.type.name == "F32" for weight in op.constants)
    match op:
        case ops.Embed() | ops.MatMul():
            return multiplies(*op.constants)
        case ops.DecodeRows():
            return decodes(op.type, op.out.width)
        case ops.ExpertRows():
            return multiplies(*op.bank.parts)
        case ops.Rope():
            return has_plain_constants and op.head_size <= library.ESKER_MAX_HEAD_SIZE
        case ops.StoreKV() | ops.StoreBlockKeys():
            return is_head_size(op.layout.head_size)
        case ops.SelectBlocks():
            heads = op.queries.width // op.layout.head_size
            return is_head_size(op.layout.head_size) and heads <= library.ESKER_MAX_QUERY_GROUP
        case ops.Convolution():
            return (
                has_plain_constants and op.reach > 0 and op.taps.shape[0] <= library.ESKER_MAX_TAPS
            )
        case ops.Attention():
            group = op.queries.width // (op.layout.heads * op.layout.head_size)
            return is_head_size(op.layout.head_size) and group <= library.ESKER_MAX_QUERY_GROUP
        case ops.FullAttention():
            return bool(op.head_size % 4 == 0 and op.head_size <= library.ESKER_MAX_HEAD_SIZE)
        case ops.DeltaRule():
            return has_plain_constants and is_head_size(op.head_size)
        case (
            ops.RmsNorm()
            | ops.LayerNorm()
            | ops.Bias()
            | ops.Add()
            | ops.Gate()
            | ops.TakeRuns()
            | ops.Splice()
            | ops.MixStreams()
            | ops.Inject()
            | ops.MatchStreams()
            | ops.Route()
            | ops.ResidentRoute()
            | ops.Combine()
            | ops.SelectRows()
            | ops.Sample()
        ):
            return has_plain_constants
    return False


def types_read_by(op: ops.Op) -> Sequence[BlockType]:
    match op:
        case ops.ExpertRows():
            return op.bank.types
        case ops.DecodeRows():
            return [op.type]
    return [weight.type for weight in op.constants]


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


def _pages(
    op: ops.StoreKV | ops.Attention | ops.StoreBlockKeys | ops.SelectBlocks,
) -> dict[str, Any]:
    pages = _same(op, "positions sequences") | {"table": PAGES, "offset": op.layout.offset}
    return {"pages": pages, "head_size": op.layout.head_size}


def _kv(op: ops.StoreKV | ops.Attention) -> dict[str, Any]:
    return _pages(op) | {"heads": op.layout.heads, "bits": op.layout.bits}


def _streams(all_of_them: Tensor, one: Tensor) -> dict[str, Any]:
    return {"count": all_of_them.width // one.width, "width": one.width}


def _records(op: ops.Op, program: Program, library: Any) -> Iterator[Record]:
    fields: dict[str, Any]
    match op:
        case ops.Embed():
            yield "embed", _same(op, "tokens scale out") | {"weight": _matrix(op.weight)}
        case ops.DecodeRows():
            fields = {"type": op.type.id, "row_bytes": op.blocks.row_bytes, "width": op.out.width}
            yield "decode_rows", _same(op, "blocks out") | fields
        case ops.RmsNorm():
            yield "rms_norm", _same(op, "x weight length gains epsilon out") | {"width": op.x.width}
        case ops.LayerNorm():
            yield "layer_norm", _same(op, "x weight bias epsilon out") | {"width": op.x.width}
        case ops.Bias():
            yield "bias", _same(op, "x bias gelu out") | {"width": op.x.width}
        case ops.MatMul():
            for first in range(0, len(op.weights), library.ESKER_MATMUL_WEIGHTS):
                some = slice(first, first + library.ESKER_MATMUL_WEIGHTS)
                weights = [_matrix(weight) | {"wide": op.wide} for weight in op.weights[some]]
                fields = {"count": len(weights), "weights": weights, "outs": list(op.outs[some])}
                yield "matmul", _same(op, "x scale") | fields
        case ops.Add():
            yield "add", _same(op, "x branch scale out") | {"width": op.x.width}
        case ops.Gate():
            yield "gate", _same(op, "x gate silu out") | {"width": op.x.width}
        case ops.TakeRuns():
            fields = {"x_width": op.x.width, "width": op.out.width}
            yield "take_runs", _same(op, "x start length stride out") | fields
        case ops.Splice():
            yield "splice", _same(op, "x rows chosen out") | _streams(op.x, op.rows)
        case ops.MixStreams():
            yield "mix_streams", _same(op, "streams gates out") | _streams(op.streams, op.out)
        case ops.Inject():
            fields = _streams(op.streams, op.branch)
            yield "inject", _same(op, "streams branch strengths scale out") | fields
        case ops.MatchStreams():
            yield "match_streams", _same(op, "keys queries value out") | _streams(op.keys, op.value)
        case ops.Rope():
            fields = {"width": op.x.width, "pairs": op.turns.shape[0]}
            fields |= {"positions_width": op.positions.width} | _same(op, "axes" * bool(op.axes))
            yield "rope", _same(op, "x positions turns head_size adjacent gain shift out") | fields
        case ops.StoreKV():
            yield "store_kv", _same(op, "keys values") | {"kv": _kv(op)}
        case ops.StoreBlockKeys():
            yield "store_block_keys", _same(op, "keys") | _pages(op)
        case ops.SelectBlocks():
            fields = {"heads": op.queries.width // op.layout.head_size, "width": op.out.width}
            fields |= _pages(op) | {"is_prompt": program.is_prompt}
            yield "select_blocks", _same(op, "queries context out") | fields
        case ops.Attention():
            heads = op.queries.width // op.layout.head_size
            fields = {"kv": _kv(op), "heads": heads, "is_prompt": program.is_prompt}
            if op.blocks:
                fields |= {"blocks": op.blocks, "blocks_width": op.blocks.width}
            yield "attention", _same(op, "queries scale out") | fields
        case ops.FullAttention():
            fields = _same(op, "queries keys values head_size scale out")
            yield "full_attention", fields | {"width": op.out.width}
        case ops.Convolution():
            fields = _same(op, "x taps positions sequences settled offset dilation silu")
            fields |= {"states": STATES, "x_width": op.x.width, "count": op.taps.shape[0]}
            first = 0
            for out in op.outs:
                yield "convolution", fields | {"first": first, "width": out.width, "out": out}
                first += out.width
        case ops.DeltaRule():
            fields = _same(op, "queries keys values alpha beta positions sequences settled")
            fields |= _same(op, "decay_rate decay_bias head_size offset out") | {"states": STATES}
            fields["key_heads"] = op.keys.width // op.head_size
            fields["value_heads"] = op.values.width // op.head_size
            yield "delta_rule", fields
        case ops.Route() | ops.ResidentRoute():
            fields = {"experts": op.logits.width, "top_k": op.ids.width}
            if isinstance(op, ops.ResidentRoute):
                fields |= {"first_rank": op.ranks.start, "end_rank": op.ranks.stop}
                fields |= _same(op, "table margin swaps" + " swaps_before" * bool(op.swaps_before))
            yield "route", _same(op, "logits positions ids weights") | fields
        case ops.ExpertRows():
            bank = op.bank
            fields = {"table": bank.table, "types": [each.id for each in bank.types]}
            fields |= {"hidden": bank.hidden, "width": bank.width, "experts": bank.count}
            fields |= {"top_k": op.ids.width, "wide": bank.wide}
            yield "expert_rows", _same(op, "x ids out") | fields
        case ops.Combine():
            fields = {"width": op.out.width, "top_k": op.weights.width}
            yield "combine", _same(op, "rows weights out") | fields
        case ops.SelectRows():
            yield "select_rows", _same(op, "x index out") | {"width": op.x.width}
        case ops.Sample():
            fields = {"tokens": op.logits.width, "settings_width": op.settings.width}
            fields["adjustments_width"] = op.adjustments.width
            yield "sample", _same(op, "logits settings adjustments masks out") | fields
