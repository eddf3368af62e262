"""esker runs mixture-of-experts models that are far larger than the graphics card."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from .errors import EskerError

if TYPE_CHECKING:
    from .api import Engine, Reply, load

__all__ = ["Engine", "EskerError", "Reply", "load"]


def __getattr__(name: str) -> Any:
    """The API is imported on first use, so that `esker --help` and plugins start quickly."""
    if name in __all__:
        return getattr(import_module(".api", __name__), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
