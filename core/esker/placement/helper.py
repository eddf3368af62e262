"""Plans a helper card's memory."""

from math import ceil

from ..errors import MemoryBudgetError, UnavailableError
from ..experts.slots import all_experts, lay_out_slots
from ..host.sizes import format_size
from ..tensor import WINDOW_ROWS, Program, Tensor, aligned
from ..tensor.ops import ExpertRows
from ..tensor.program import lay_out
from .plan import Helper, HelperPlan


def plan_helper(window: Program, helper: Helper) -> HelperPlan:
    machine, info = helper.machine, helper.machine.device
    first = next(op for op in window.ops if isinstance(op, ExpertRows))
    x, ids, out = (Tensor(each.width, each.dtype) for each in (first.x, first.ids, first.out))
    ops = tuple(ExpertRows(x, ids, bank, out) for bank in window.banks)
    program = Program(ops, {"x": x, "ids": ids}, {"out": out})
    if lacking := next((op for op in ops if not machine.supports(op)), None):
        raise UnavailableError(f"{info.label} cannot run {lacking}. Leave out --helper.")

    mail = WINDOW_ROWS * (x.row_bytes + ids.row_bytes + out.row_bytes) + window.expert_table_bytes
    nbytes = {
        "driver": info.overhead + ceil(mail * info.pinning_overhead),
        "scratch": lay_out(program).nbytes + aligned(machine.workspace(program)),
        "tables": window.expert_table_bytes,
    }
    slots = lay_out_slots(all_experts(window.banks), {}, helper.budget - sum(nbytes.values()))
    if not slots.nbytes:
        raise MemoryBudgetError(
            f"{format_size(helper.budget)} on {info.label} has no room for an expert beside the"
            f" {format_size(sum(nbytes.values()))} that it needs. Give --helper more."
        )
    return HelperPlan(info.label, helper.budget, nbytes | {"experts": slots.nbytes}, program, slots)
