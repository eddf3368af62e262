"""What `esker inspect` says about a file."""

import math
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from ..tensor import BLOCK_TYPES
from .model_file import ModelFile
from .progress import printable

_LONGEST_LIST = 128
_LONGEST_VALUE = 100


def summarize(model: ModelFile) -> dict[str, Any]:
    """Plain JSON values. A long list is given as its length."""
    weights = model.weights.values()
    types: dict[str, dict[str, Any]] = {}
    for weight in weights:
        empty = {"tensors": 0, "bytes": 0, "supported": weight.type in BLOCK_TYPES}
        entry = types.setdefault(weight.type.name, empty)
        entry["tensors"] += 1
        entry["bytes"] += weight.nbytes
    return {
        "path": str(model.path),
        "parts": [str(path) for path in (model.path, *model.later_parts)],
        "bytes": model.nbytes,
        "architecture": _plain(model.metadata.get("general.architecture")),
        "parameters": sum(math.prod(weight.shape) for weight in weights),
        "types": types,
        "metadata": {key: _plain(value) for key, value in model.metadata.items()},
        "tensors": [
            {"name": w.name, "type": w.type.name, "shape": list(w.shape), "bytes": w.nbytes}
            for w in weights
        ],
    }


def _plain(value: Any) -> Any:
    if isinstance(value, np.ndarray | Sequence) and not isinstance(value, str):
        if len(value) > _LONGEST_LIST:
            return {"length": len(value)}
        return [_plain(each) for each in (value.tolist() if hasattr(value, "tolist") else value)]
    return str(value) if isinstance(value, float) and not math.isfinite(value) else value


def summary_lines(summary: dict[str, Any], with_tensors: bool) -> Iterator[str]:
    sections = {
        "File": [
            *[("path", path) for path in summary["parts"]],
            ("architecture", _short(summary["architecture"])),
            ("size", f"{summary['bytes']:,} bytes"),
            ("parameters", f"{summary['parameters']:,}"),
        ],
        "Types": [(name, _describe_type(**entry)) for name, entry in summary["types"].items()],
        "Metadata": [(key, _short(value)) for key, value in summary["metadata"].items()],
    }
    if with_tensors:
        sections["Tensors"] = [(t["name"], f"{t['type']} {t['shape']}") for t in summary["tensors"]]
    for title, rows in sections.items():
        yield title
        width = min(max((len(label) for label, _ in rows), default=0), 50)
        yield from (printable(f"  {label:{width}}  {text}") for label, text in rows)


def _describe_type(tensors: int, bytes: int, supported: bool) -> str:
    remark = "" if supported else " (esker cannot compute with this type)"
    return f"{tensors} tensors, {bytes:,} bytes{remark}"


def _short(value: Any) -> str:
    if isinstance(value, dict):
        return f"[{value['length']:,} values]"
    text = f"{value:.7g}" if isinstance(value, float) else str(value)
    return text if len(text) <= _LONGEST_VALUE else text[:_LONGEST_VALUE] + "..."
