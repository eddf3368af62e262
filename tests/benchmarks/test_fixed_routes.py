from argparse import Namespace

import numpy as np

from benchmarks import agreement
from benchmarks.agreement import with_fixed_routes
from esker.hooks.registry import find_architecture
from esker.nn.model import build_model, trace_layers
from esker.tensor import ops
from tests.api.rig import Card, endless_file


def test_every_route_comes_from_a_table_of_its_own():
    file = endless_file()
    model = with_fixed_routes(build_model(find_architecture(file), file), positions=5)
    program, _ = trace_layers(model, range(len(model.blocks)))
    tables = {op.out: op.weight for op in program.ops if isinstance(op, ops.Embed)}
    routes = [tables[op.logits].decode() for op in program.ops if isinstance(op, ops.Route)]
    assert len(np.unique(routes, axis=0)) == len(model.blocks)


def test_logits_that_are_no_numbers_are_over_the_bound(tmp_path, monkeypatch):
    file, right = endless_file(), np.ones((2, 3), np.float32)
    logits = iter([right, right, right * np.nan, right])  # the CPU's, then one for each share
    monkeypatch.setattr(agreement, "run", lambda *_: ((next(logits),) * 2, ""))
    np.zeros(80, "<i4").tofile(tokens := tmp_path / "tokens")
    args = Namespace(tokens=tokens, prompt=64, decode=16, threads=1)
    with Card() as card, Card(is_host=True) as cpu:
        worst = agreement.compare(build_model(find_architecture(file), file), card, cpu, args)
    assert np.isnan(worst)
