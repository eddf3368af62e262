"""How packages add backends, models, cache policies, chat formats and clusters."""

from .clusters import ClusterRequest, ClusterSpec, Node
from .registry import checkpoint_importers as checkpoint_importers
from .specs import hookimpl

__all__ = ["ClusterRequest", "ClusterSpec", "Node", "hookimpl"]
