"""The metadata and tensors of the published builds, from geometry.json."""

import json
import math
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from ...errors import EskerError
from ...tensor import BlockType
from ..gguf_layout import block_type

TABLE = "per_layer_token_embd.weight"

# The build whose types an architecture's entry lists. Its `profiles` are the others.
_BASE_BUILDS = {"qwen4exp": "Q2_0", "qwen35moe": "UD-Q4_K_XL", "qwen3moe": "Q4_K_M"}
_NUMBERS = {"u32": np.uint32, "i32": np.int32, "u64": np.uint64, "f32": np.float32}
_FEWEST_ROWS_PER_HEAD = 256


@cache
def geometry() -> dict[str, Any]:
    return dict(json.loads(Path(__file__).with_name("geometry.json").read_bytes()))


@dataclass(frozen=True)
class Cuts:
    """How a file departs from the published one. None keeps the true size."""

    layers: int | None = None
    experts: int | None = None
    table_rows: int | None = None
    table_as_hole: bool = False
    """The n-gram table reads as zeros, and takes no disk."""
    draft_layer: bool = False


class Entry(NamedTuple):
    name: str
    type: BlockType
    shape: tuple[int, ...]

    @property
    def nbytes(self) -> int:
        return self.type.nbytes(math.prod(self.shape))


@dataclass(frozen=True)
class Build:
    architecture: str
    quant: str

    def __str__(self) -> str:
        return f"{self._model['model']}:{self.quant}"

    @property
    def vocabulary(self) -> int:
        return int(self._model["vocab_size"])

    def metadata(self, cuts: Cuts) -> dict[str, Any]:
        layers, own = self._layers(cuts), f"{self.architecture}."
        metadata = {key: _typed(*entry) for key, entry in self._model["metadata"].items()}
        metadata["general.name"] += " (random weights)"
        metadata[own + "block_count"] = layers + cuts.draft_layer
        metadata[own + "expert_count"] = self._experts(cuts)
        metadata[own + "vocab_size"] = self.vocabulary
        metadata["tokenizer.ggml.model"] = "none"
        if self.quant in self._model["profiles"]:
            del metadata["general.file_type"]
        if cuts.draft_layer:
            metadata[own + "nextn_predict_layers"] = 1
        if (key := own + "attention.compress_ratios") in metadata:
            ratios = metadata[key].tolist()
            metadata[key] = ratios[:layers] + [max(ratios)] * cuts.draft_layer
        if cuts.table_rows is not None and (key := own + "ple.head_vocab_sizes") in metadata:
            sizes = _head_sizes(cuts.table_rows, heads=len(metadata[key]))
            metadata[key] = np.array(sizes, np.uint64)
            metadata[own + "ple.head_offsets"] = np.cumsum([0, *sizes[:-1]], dtype=np.uint64)
        return metadata

    def tensors(self, cuts: Cuts) -> list[Entry]:
        listed, layers = self._model["tensors"], self._layers(cuts)
        groups = [
            [group for group, where in self._model["layers"].items() if layer in where]
            for layer in range(layers)
        ]
        if cuts.draft_layer:
            if "mtp" not in listed:
                raise EskerError(f"{self} has no draft layer. Leave it out.")
            groups.append(["every_layer", "attention", "mtp"])
        entries = [self._entry(tensor, None, cuts) for tensor in listed["global"]]
        for layer, names in enumerate(groups):
            entries += [self._entry(each, layer, cuts) for name in names for each in listed[name]]
        return sorted(entries, key=lambda entry: entry.name == TABLE)  # last, as published

    @property
    def _model(self) -> dict[str, Any]:
        return dict(geometry()[self.architecture])

    def _published(self, key: str) -> int:
        return int(self._model["metadata"][f"{self.architecture}.{key}"][1])

    def _layers(self, cuts: Cuts) -> int:
        fewest, most = self._model["layers"]["attention"][0] + 1, self._published("block_count")
        if cuts.layers is not None and not fewest <= cuts.layers <= most:
            raise EskerError(f"{self} cannot have {cuts.layers} layers. Give {fewest} to {most}.")
        return cuts.layers or most

    def _experts(self, cuts: Cuts) -> int:
        used = self._published("expert_used_count")
        if cuts.experts is not None and cuts.experts < used:
            raise EskerError(f"{self} uses {used} experts for a token. Give at least that many.")
        return cuts.experts or self._published("expert_count")

    def _entry(self, tensor: dict[str, Any], layer: int | None, cuts: Cuts) -> Entry:
        name, sizes = tensor["name"], list(tensor["shape"])
        if "expert_axis" in tensor:
            sizes[tensor["expert_axis"]] = self._experts(cuts)
        if name == TABLE and cuts.table_rows:
            sizes[1] = cuts.table_rows
        overrides = self._model["profiles"].get(self.quant, {}).get("types", {})
        kind = overrides.get(name, tensor.get("type_by_layer", {}))
        if isinstance(kind, dict):
            kind = next((each for each, where in kind.items() if layer in where), tensor["type"])
        return Entry(
            name if layer is None else f"blk.{layer}.{name}",
            block_type(geometry()["ggml_types"][kind][0]),
            tuple(reversed(sizes)),
        )


def known_builds() -> list[Build]:
    return [
        Build(architecture, quant)
        for architecture, base in _BASE_BUILDS.items()
        for quant in (base, *geometry()[architecture]["profiles"])
    ]


def find_build(name: str) -> Build:
    """`MODEL[:BUILD]`, where the model may also be called by its architecture."""
    model, _, quant = name.lower().partition(":")
    for build in known_builds():
        named = model in (build.architecture, str(build).lower().partition(":")[0])
        if named and quant in ("", build.quant.lower()):
            return build
    known = ", ".join(map(str, known_builds()))
    raise EskerError(f"There is no synthetic build {name!r}. Choose from {known}.")


def prime_at_most(n: int) -> int:
    while any(n % divisor == 0 for divisor in range(2, math.isqrt(n) + 1)):
        n -= 1
    return n


def _head_sizes(rows: int, heads: int) -> list[int]:
    if rows < (fewest := _FEWEST_ROWS_PER_HEAD * heads):
        raise EskerError(f"An n-gram table of {rows} rows is too small. Give at least {fewest}.")
    sizes = [prime_at_most(rows // heads)]
    while len(sizes) < heads:
        sizes.insert(0, prime_at_most(sizes[0] - 1))
    return sizes


def _typed(kind: str, value: Any) -> Any:
    return value if kind == "str" else np.array(value, _NUMBERS[kind.removesuffix("[]")])
