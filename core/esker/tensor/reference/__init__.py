"""Each op in float64, on host memory. This is the op's definition."""

from . import attention, matrices, recurrent, rows, sampling  # noqa: F401  (they register their ops)
from .frame import Frame, evaluate, has_reference

__all__ = ["Frame", "evaluate", "has_reference"]
