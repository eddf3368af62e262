"""For a residual that is several streams side by side."""

from ..tensor import ops
from .trace import Rows


def mix_streams(streams: Rows, gates: Rows, count: int) -> Rows:
    """The mean over the streams of streams * sigmoid(gates)."""
    out = streams.tensor.like(streams.width // count)
    return streams.trace.emit(ops.MixStreams(streams.tensor, gates.tensor, out))[0]


def inject(streams: Rows, branch: Rows, strengths: Rows, scale: float = 1.0) -> Rows:
    """Each stream s, plus scale * sigmoid(strengths[s]) * branch."""
    op = ops.Inject(streams.tensor, branch.tensor, strengths.tensor, scale, streams.tensor.like())
    return streams.trace.emit(op)[0]


def match_streams(keys: Rows, queries: Rows, value: Rows) -> Rows:
    """For each stream, the value, gated by how well that stream's key and query match."""
    op = ops.MatchStreams(keys.tensor, queries.tensor, value.tensor, keys.tensor.like())
    return keys.trace.emit(op)[0]
