"""Records which experts a model uses for some texts."""

from collections.abc import Mapping, Sequence
from contextlib import closing
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ..engine.messages import Batch, Span
from ..errors import EskerError
from ..experts.trace import RoutingTrace
from ..host.settings import read_settings
from ..nn.model import trace_layers
from .loading import start_runtime
from .models import find_model
from .runtime import Runtime


def record_trace(
    model: str | None, texts: Sequence[str | list[int]], options: Mapping[str, Any]
) -> RoutingTrace:
    """Each text is a prompt of its own, and they follow each other in the trace."""
    settings = read_settings(**options, cache_profile=False)
    file = find_model(model, settings)
    with closing(start_runtime(file, settings, gives_routes=True)) as runtime:
        banks = trace_layers(runtime.model, range(len(runtime.model.blocks)))[0].banks
        if len({bank.top_k for bank in banks}) != 1:
            raise EskerError(
                f"{file.path} has no experts, or its layers choose different numbers of them."
                " Use another model."
            )
        prompts = [runtime.ids(text) for text in texts]
        runtime.scheduler.check_length(max(map(len, prompts)))
        routes = np.concatenate([_routes_of(runtime, ids) for ids in prompts])
    counts, sizes = np.array([(bank.count, bank.record_bytes) for bank in banks]).T
    return RoutingTrace(routes, counts, sizes)


def _routes_of(runtime: Runtime, ids: list[int]) -> NDArray[np.int32]:
    pipeline, sequence = runtime.pipeline, runtime.scheduler.new_sequence()
    chunks = []
    for start in range(0, len(ids), pipeline.chunk):
        span = Span.of(sequence, ids, start, min(len(ids), start + pipeline.chunk))
        chunks.append(np.stack(pipeline.step(Batch((span,))).routes, axis=1))
    pipeline.release(sequence)
    return np.concatenate(chunks)
