"""A record of the experts that each token used, and its file."""

import io
import zipfile
import zlib
from dataclasses import dataclass
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
from numpy.typing import NDArray

from ..errors import EskerError

TRACE_VERSION = 1
_MARK = "esker_routing_trace"
"""The array that holds the version. Other .npz files lack it."""
_MOST_EXPERTS = 1 << 16
_MOST_EXPERT_BYTES = 1 << 36
_DAMAGE = (zipfile.BadZipFile, zlib.error, EOFError, KeyError, ValueError, RuntimeError, OSError)


@dataclass(frozen=True, eq=False)
class RoutingTrace:
    routes: NDArray[np.integer[Any]]
    """[token, layer, choice]: ids within the layer."""
    experts: NDArray[np.int64]
    """How many each layer has."""
    expert_bytes: NDArray[np.int64]
    """The size of one expert of each layer."""

    def __post_init__(self) -> None:
        routes, experts, sizes = self.routes, self.experts, self.expert_bytes
        if (
            routes.ndim != 3
            or not routes.size
            or {experts.shape, sizes.shape} != {routes.shape[1:2]}
        ):
            raise ValueError("its arrays are empty or do not fit each other")
        if (
            experts.max() > _MOST_EXPERTS
            or not 0 < sizes.min() <= sizes.max() <= _MOST_EXPERT_BYTES
        ):
            raise ValueError("its layers have impossible sizes")
        if routes.min() < 0 or (routes.max((0, 2)) >= experts).any():
            raise ValueError("it names experts that do not exist")
        if not np.diff(np.sort(routes)).all():
            raise ValueError("a token uses one expert twice")

    def numbered(self) -> NDArray[np.int32]:
        """The routes, with experts numbered through all layers, as a policy sees them."""
        firsts = np.cumsum(self.experts) - self.experts
        return np.ascontiguousarray(self.routes + firsts[:, None], np.int32)


def write_trace(trace: RoutingTrace, out: BinaryIO) -> None:
    routes = trace.routes.astype(np.uint16)
    arrays: dict[str, Any] = {_MARK: TRACE_VERSION, **vars(trace), "routes": routes}
    np.savez_compressed(out, **arrays)


def is_trace(path: Path) -> bool:
    """Of any version, and perhaps damaged within."""
    try:
        with zipfile.ZipFile(path) as archive:
            return f"{_MARK}.npy" in archive.namelist()
    except _DAMAGE:
        return False


def read_trace(path: Path) -> RoutingTrace:
    try:
        path.open("rb").close()
    except OSError as error:
        raise EskerError(f"{path}: {error.strerror}. Check the path.") from error
    if not is_trace(path):
        raise EskerError(
            f"{path} is no routing trace, or was cut short."
            " Give a file that --record wrote, or a model with --text or --tokens."
        )
    try:
        with zipfile.ZipFile(path) as archive:
            version = _whole_numbers(archive, _MARK).item()
            if version != TRACE_VERSION:
                raise EskerError(
                    f"{path} is a trace of version {version}, and this esker reads"
                    f" {TRACE_VERSION}. Update esker, or record it again."
                )
            names = ("routes", "experts", "expert_bytes")
            return RoutingTrace(*(_whole_numbers(archive, name) for name in names))
    except _DAMAGE as error:
        raise EskerError(f"{path} is damaged: {error!s:.200}. Record it again.") from error


def _whole_numbers(archive: zipfile.ZipFile, name: str) -> NDArray[np.int64]:
    # Reading the member whole checks its CRC before NumPy believes its header.
    array = np.lib.format.read_array(io.BytesIO(archive.read(f"{name}.npy")))
    if array.dtype.kind not in "iu":
        raise ValueError(f"{name} holds no whole numbers")
    return array.astype(np.int64)
