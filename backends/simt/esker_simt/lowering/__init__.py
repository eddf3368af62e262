"""From ops to launches. Importing a module registers its ops."""

from . import handoff, matrices, mixers, rows
from .builder import Target
from .registry import can_lower, catalogue, lower

__all__ = ["Target", "can_lower", "catalogue", "handoff", "lower", "matrices", "mixers", "rows"]
