"""How packages add backends, models and cache policies."""

from .registry import checkpoint_importers as checkpoint_importers
from .specs import hookimpl

__all__ = ["hookimpl"]
