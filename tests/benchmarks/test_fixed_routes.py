import numpy as np

from benchmarks.agreement import with_fixed_routes
from esker.hooks.registry import find_architecture
from esker.nn.model import build_model, trace_layers
from esker.tensor import ops
from tests.api.rig import endless_file


def test_every_route_comes_from_a_table_of_its_own():
    file = endless_file()
    model = with_fixed_routes(build_model(find_architecture(file), file), positions=5)
    program, _ = trace_layers(model, range(len(model.blocks)))
    tables = {op.out: op.weight for op in program.ops if isinstance(op, ops.Embed)}
    routes = [tables[op.logits].decode() for op in program.ops if isinstance(op, ops.Route)]
    assert len(np.unique(routes, axis=0)) == len(model.blocks)
