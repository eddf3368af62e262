"""Model files: GGUF, checkpoint import and the tokenizer."""

from .gguf_reader import read_gguf
from .gguf_writer import write_gguf
from .model_file import ModelFile

__all__ = ["ModelFile", "read_gguf", "write_gguf"]
