"""The layers that models are written in."""

from .layers import Embedding, Linear, RMSNorm, project
from .mixers import Attention, DeltaRule, Rope
from .model import Architecture, Model, load_vocabulary
from .moe import MixtureOfExperts
from .trace import Rows

__all__ = [
    "Architecture",
    "Attention",
    "DeltaRule",
    "Embedding",
    "Linear",
    "MixtureOfExperts",
    "Model",
    "RMSNorm",
    "Rope",
    "Rows",
    "load_vocabulary",
    "project",
]
