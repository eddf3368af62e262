"""The mixture of experts. It holds handles: the expert cache decides where the weights live."""

from dataclasses import dataclass, replace

import numpy as np

from ..formats import ModelFile
from ..tensor import ExpertBank, FileRange, Tensor, Weight, ops
from .layers import Linear
from .trace import Rows


@dataclass(frozen=True)
class MixtureOfExperts:
    """The `top_k` best experts, weighted by the softmax of their logits."""

    router: Linear
    experts: ExpertBank

    @classmethod
    def load(cls, file: ModelFile, block: str, width: int) -> "MixtureOfExperts":
        hidden = file.integer(".embedding_length")
        count, top_k = file.integer(".expert_count"), file.integer(".expert_used_count")
        if not 0 < top_k <= count:
            raise file.error(f"it uses {top_k} of {count} experts. Download it again.")
        if (both := f"{block}.ffn_gate_up_exps.weight") in file.weights:
            gate, up = _halves(file.weight(both, count, 2 * width, hidden))
        else:
            gate = file.weight(f"{block}.ffn_gate_exps.weight", count, width, hidden)
            up = file.weight(f"{block}.ffn_up_exps.weight", count, width, hidden)
        down = file.weight(f"{block}.ffn_down_exps.weight", count, hidden, width)
        router = file.weight(f"{block}.ffn_gate_inp.weight", count, hidden)
        return cls(Linear(router), ExpertBank(gate, up, down, top_k))

    def __call__(self, x: Rows) -> Rows:
        trace = x.trace
        earlier = sum(bank.count for bank in trace.banks)
        bank = replace(self.experts, layer=len(trace.banks), first=earlier)
        trace.banks.append(bank)

        ids, weights = Tensor(bank.top_k, np.int32), Tensor(bank.top_k)
        rows = Tensor(bank.top_k * bank.hidden)
        trace.emit(ops.Route(self.router(x).tensor, trace.input("positions"), ids, weights))
        trace.emit(ops.ExpertRows(x.tensor, ids, bank, rows))
        return trace.emit(ops.Combine(rows, weights, x.tensor.like()))[0]


def _halves(both: Weight) -> list[Weight]:
    count, rows, length = both.shape
    halves = []
    for data in np.split(both.data, 2, axis=1):
        skipped = data.ctypes.data - both.data.ctypes.data
        source = both.source and FileRange(both.source.path, both.source.offset + skipped)
        halves.append(replace(both, shape=(count, rows // 2, length), data=data, source=source))
    return halves
