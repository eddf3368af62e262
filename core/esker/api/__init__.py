"""The Python API. Its names are exported by `esker` itself."""

from .engine import Engine
from .loading import load
from .reply import Reply

__all__ = ["Engine", "Reply", "load"]
