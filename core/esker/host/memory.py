"""Arrays over raw host addresses."""

from types import SimpleNamespace
from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray


def view(address: int, dtype: DTypeLike, *shape: int) -> NDArray[Any]:
    """An array that does not own its memory: it must not outlive the allocation."""
    interface = {"data": (int(address), False), "typestr": np.dtype(dtype).str, "shape": shape}
    return np.asarray(SimpleNamespace(__array_interface__=interface | {"version": 3}))
