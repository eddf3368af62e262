"""The ops with which a running Program hands absent experts to the host and waits for them.

They compute nothing. `esker_dispatch.h` describes the mailbox, and the host's side of it.
"""

from dataclasses import dataclass, replace

from .operands import WINDOW_ROWS, ExpertBank, Table, Tensor
from .ops import ExpertRows, Op
from .program import Program

SIGNAL_BYTES = 64
CONTROL = Table("mailbox.control")
SIGNALS = Table("mailbox.signals")
ROUTES = Table("mailbox.routes")
INPUTS = Table("mailbox.inputs")
ORDERS = Table("mailbox.orders")
RESULTS = Table("mailbox.results")


@dataclass(frozen=True, eq=False)
class DoorbellOp(Op):
    bank: ExpertBank

    @property
    def signals(self) -> Table:
        return SIGNALS.at(self.bank.layer * SIGNAL_BYTES)


@dataclass(frozen=True, eq=False)
class Ring(DoorbellOp):
    """Posts the ids, and x if any expert is absent, then rings.

    `misses` gets the ids of absent experts and -1 elsewhere.
    """

    writes = ("misses",)

    x: Tensor
    ids: Tensor
    misses: Tensor

    @property
    def routes(self) -> Table:
        return ROUTES.at(self.bank.layer * WINDOW_ROWS * self.bank.top_k * 4)


@dataclass(frozen=True, eq=False)
class Pull(DoorbellOp):
    """If anything missed, awaits the orders, copies those experts in and updates EXPERTS.

    `pulled` gets their ids and -1 elsewhere.
    """

    writes = ("pulled",)

    misses: Tensor
    pulled: Tensor


@dataclass(frozen=True, eq=False)
class Receive(DoorbellOp):
    """Awaits the host's rows for the misses that were not pulled, and puts them in `out`."""

    misses: Tensor
    pulled: Tensor
    out: Tensor


def with_doorbells(program: Program) -> Program:
    """Hits run while the host decides; pulled experts run while it computes the rest."""
    ops: list[Op] = []
    for each in program.ops:
        if not isinstance(each, ExpertRows):
            ops.append(each)
            continue
        misses, pulled = each.ids.like(), each.ids.like()
        ops += [
            Ring(each.bank, each.x, each.ids, misses),
            each,
            Pull(each.bank, misses, pulled),
            replace(each, ids=pulled),
            Receive(each.bank, misses, pulled, each.out),
        ]
    return replace(program, ops=tuple(ops))
