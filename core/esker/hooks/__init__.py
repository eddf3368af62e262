"""How packages add backends, models, cache policies and chat formats."""

from .registry import checkpoint_importers as checkpoint_importers
from .specs import hookimpl

__all__ = ["hookimpl"]
