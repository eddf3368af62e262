"""What a hand-off's launches may run beside. Drivers that run them in turn would never notice."""

from dataclasses import replace

import numpy as np
import pytest

from esker.tensor import ExpertBank, Program, Tensor, ops
from esker.tensor.doorbell import with_doorbells
from esker_conformance.weights import random_weight
from esker_simt import Order
from esker_simt.lowering import Target, lower


def handed_off(*types):
    rng = np.random.default_rng(0)
    bank = ExpertBank(*(random_weight(rng, name, 4, 256, 256) for name in types), top_k=2)
    experts = ops.ExpertRows(Tensor(256), Tensor(2, np.int32), bank, Tensor(512))
    combine = ops.Combine(experts.out, Tensor(2), Tensor(256))
    return with_doorbells(Program((experts, combine)))


def orders(program):
    launches, _ = lower(program, Target(32, False, {}, 1), lambda _: 0, 1, 1)
    return [(launch.name, launch.order) for launch in launches]


@pytest.mark.parametrize("types", [("Q4_K", "Q4_K", "Q6_K"), ("F16", "Q8_0", "F16")])
def test_the_hosts_rows_arrive_beside_the_last_product_and_after_the_pull(types):
    ring, pull, first, *_, down, receive, combine = orders(handed_off(*types))
    assert [ring, pull] == [("ring", Order.BACKGROUND), ("pull", Order.BACKGROUND)]
    assert first[1] is Order.AFTER_ALL
    assert down == ("expert_matvec", Order.NEXT)
    assert receive == ("receive", Order.BESIDE_LAST)
    assert combine == ("combine", Order.NEXT)


def test_a_piece_that_begins_with_them_has_nothing_to_run_beside():
    program = handed_off("Q4_K", "Q4_K", "Q4_K")
    assert orders(replace(program, ops=program.ops[2:]))[0] == ("receive", Order.NEXT)
