"""From ops to launches. Importing a module registers its ops."""

from . import handoff, matrices, mixers, rows
from .builder import Target
from .registry import can_lower, lower

__all__ = ["Target", "can_lower", "handoff", "lower", "matrices", "mixers", "rows"]
