"""The mixture of experts. It holds handles: the expert cache decides where the weights live."""

from dataclasses import dataclass, replace

import numpy as np

from ..formats import ModelFile
from ..tensor import ExpertBank, Tensor, Weight, ops
from .layers import Linear, project
from .streams import inject
from .trace import Rows, silu


@dataclass(frozen=True)
class SharedExpert:
    """Every row uses it, by the sigmoid of `share`."""

    share: Weight
    gate: Weight
    up: Weight
    down: Linear

    @classmethod
    def load(cls, file: ModelFile, block: str, width: int) -> "SharedExpert":
        hidden = file.integer(".embedding_length")
        return cls(
            file.weight(f"{block}.ffn_gate_inp_shexp.weight", 1, hidden),
            file.weight(f"{block}.ffn_gate_shexp.weight", width, hidden),
            file.weight(f"{block}.ffn_up_shexp.weight", width, hidden),
            Linear(file.weight(f"{block}.ffn_down_shexp.weight", hidden, width)),
        )

    def __call__(self, x: Rows) -> Rows:
        gate, up = project(x, self.gate, self.up)
        return self.down(up * silu(gate))


@dataclass(frozen=True)
class MixtureOfExperts:
    """The `top_k` best experts, weighted by the softmax of their logits."""

    router: Weight
    experts: ExpertBank
    shared: SharedExpert | None = None

    @classmethod
    def load(
        cls, file: ModelFile, block: str, width: int, shared_width: int = 0
    ) -> "MixtureOfExperts":
        hidden = file.integer(".embedding_length")
        count, top_k = file.integer(".expert_count"), file.integer(".expert_used_count")
        if not 0 < top_k <= count:
            raise file.error(f"it uses {top_k} of {count} experts. Download it again.")
        if (both := f"{block}.ffn_gate_up_exps.weight") in file.weights:
            gate, up = file.weight(both, count, 2 * width, hidden).split([width, width])
        else:
            gate = file.weight(f"{block}.ffn_gate_exps.weight", count, width, hidden)
            up = file.weight(f"{block}.ffn_up_exps.weight", count, width, hidden)
        down = file.weight(f"{block}.ffn_down_exps.weight", count, hidden, width)
        router = file.weight(f"{block}.ffn_gate_inp.weight", count, hidden)
        shared = SharedExpert.load(file, block, shared_width) if shared_width else None
        return cls(router, ExpertBank(gate, up, down, top_k), shared)

    def __call__(self, x: Rows) -> Rows:
        trace = x.trace
        earlier = sum(bank.count for bank in trace.banks)
        wide = trace.is_wide_for(self.experts.parts)
        bank = replace(self.experts, layer=len(trace.banks), first=earlier, wide=wide)
        trace.banks.append(bank)

        ids, weights = Tensor(bank.top_k, np.int32), Tensor(bank.top_k)
        rows = Tensor(bank.top_k * bank.hidden)
        logits, *shares = project(x, self.router, *([self.shared.share] if self.shared else []))
        trace.emit(ops.Route(logits.tensor, trace.input("positions"), ids, weights))
        trace.emit(ops.ExpertRows(x.tensor, ids, bank, rows))
        shared = self.shared and self.shared(x)  # here, it runs while the misses are served
        (routed,) = trace.emit(ops.Combine(rows, weights, x.tensor.like()))
        return inject(routed, shared, shares[0]) if shared else routed
