"""The user's wishes that change what a model computes."""

from dataclasses import dataclass, replace
from typing import Any

from ..errors import EskerError
from ..formats import ModelFile
from ..tensor import BLOCK_TOKENS


@dataclass(frozen=True)
class ModelOptions:
    kv: str = "f16"
    yarn: float | None = None
    """How many times the trained context the rope is stretched to."""
    indexer_budget: int | None = None
    control_vector: tuple[str, ...] = ()
    """Each is FILE[:SCALE]."""
    activations: str = "int8"

    def applied_to(self, file: ModelFile) -> ModelFile:
        """The file as if it asked for these itself."""
        changes: dict[str, Any] = {}
        if self.yarn:
            context = file.integer(".context_length")
            trained = file.integer(".rope.scaling.original_context_length", context)
            changes["rope.scaling.type"], changes["rope.scaling.factor"] = "yarn", self.yarn
            changes["rope.scaling.original_context_length"] = trained
            changes["context_length"] = int(trained * self.yarn)
        if self.indexer_budget:
            if not file.integer(".attention.indexer.top_k", 0):
                raise EskerError("This model has no indexer. Leave out --indexer-budget.")
            if self.indexer_budget % BLOCK_TOKENS:
                raise EskerError(f"Give --indexer-budget a multiple of {BLOCK_TOKENS}.")
            changes["attention.indexer.top_k"] = self.indexer_budget
        changes = {f"{file.architecture}.{key}": value for key, value in changes.items()}
        # A gain that the file gives is for its own factor.
        stale = f"{file.architecture}.rope.scaling.yarn_attn_factor" if self.yarn else None
        kept = {key: value for key, value in file.metadata.items() if key != stale}
        return replace(file, metadata=kept | changes)
