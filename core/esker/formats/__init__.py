"""Model files: GGUF, checkpoint import and the tokenizer."""

from .checkpoint import Checkpoint, CheckpointImporter
from .checkpoint_tensor import CheckpointTensor
from .converter import convert
from .gguf_reader import read_gguf
from .gguf_writer import write_gguf
from .model_file import ModelFile
from .progress import Progress, progress_bars
from .quantizer import quantize
from .resolver import DEFAULT_MODEL, resolve_model
from .tokenizer import Tokenizer

__all__ = [
    "DEFAULT_MODEL",
    "Checkpoint",
    "CheckpointImporter",
    "CheckpointTensor",
    "ModelFile",
    "Progress",
    "Tokenizer",
    "convert",
    "progress_bars",
    "quantize",
    "read_gguf",
    "resolve_model",
    "write_gguf",
]
