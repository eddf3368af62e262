"""Turns a safetensors checkpoint into a GGUF file."""

from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from ..errors import EskerError, ModelFileError
from ..tensor import BlockType
from .checkpoint import Checkpoint, CheckpointImporter, read_config
from .checkpoint_tokenizer import tokenizer_metadata
from .disk import require_free_disk
from .gguf_writer import StreamedWeight, write_gguf
from .model_file import ModelFile, quoted
from .progress import Progress, silent
from .quantizer import quantize
from .recipes import find_recipe
from .sampling_keys import sampling_metadata

_EMBEDDING = "token_embd.weight"
_OUTPUT = "output.weight"
_ROOM_FOR_HEADER = 32 << 20


def convert(
    folder: Path,
    out: Path,
    recipe: str,
    importers: Sequence[CheckpointImporter],
    progress: Progress = silent,
    *,
    name: str | None = None,
) -> None:
    """`out` appears whole or not at all. The model's `name` is the folder's unless given."""
    chosen = find_recipe(recipe)
    importer = find_importer(read_config(folder / "config.json"), importers)
    checkpoint = Checkpoint(folder)
    tensors = importer.tensors(checkpoint)
    settings = {**importer.metadata(checkpoint.config), **importer.stored_metadata(checkpoint)}
    if checkpoint.untaken:
        raise ModelFileError(
            f"{folder}: {importer.architecture} has no use for the tensor"
            f" {quoted(min(checkpoint.untaken))}, and would answer wrongly without it."
            " Use a checkpoint of the plain architecture."
        )
    metadata = {
        "general.architecture": importer.architecture,
        "general.name": (name or folder.resolve().name).encode(errors="replace").decode(),
        "general.file_type": chosen.file_type,
        "general.quantization_version": 2,
        **sampling_metadata(folder),
        **{(importer.architecture if k[0] == "." else "") + k: v for k, v in settings.items()},
        **tokenizer_metadata(folder, vocabulary_size=tensors[_EMBEDDING].shape[0]),
    }
    done = 0

    def encoded(tensor: str, kind: BlockType) -> Iterator[NDArray[np.uint8]]:
        nonlocal done
        for chunk in tensors[tensor].chunks():
            try:
                blocks = quantize(chunk, kind)
            except ValueError as error:
                raise ModelFileError(
                    f"{folder}: in the tensor {tensor}, {error}."
                    " Check the checkpoint, or convert it to BF16."
                ) from error
            yield blocks
            done += blocks.nbytes
            progress(f"Converting to {chosen.name}", done, total)

    output = _OUTPUT if _OUTPUT in tensors else _EMBEDDING
    layers = settings[".block_count"] - settings.get(".nextn_predict_layers", 0)
    weights = []
    for tensor, source in tensors.items():
        kind = chosen.type_of(tensor, source.shape, layers, tensor == output)
        weights.append(StreamedWeight(tensor, kind, source.shape, encoded(tensor, kind)))
    total = sum(weight.nbytes for weight in weights)
    if out.is_dir():
        raise EskerError(f"{out} is a folder. Give the name of the file to write.")
    try:
        require_free_disk(out, total + _ROOM_FOR_HEADER)
        progress(f"Converting to {chosen.name}", 0, total)
        write_gguf(out, metadata, weights)
    except OSError as error:
        raise EskerError(
            f"{out} could not be written ({error}). Check the folder and its free space."
        ) from error


def find_importer(config: ModelFile, importers: Sequence[CheckpointImporter]) -> CheckpointImporter:
    """Also refuses a configuration that the importer would get wrong."""
    model_type = config.text("model_type")
    for importer in importers:
        if model_type in importer.model_types:
            importer.metadata(config)
            return importer
    known = ", ".join(name for importer in importers for name in importer.model_types)
    raise config.error(
        f"esker cannot convert models of the type {quoted(model_type)}. Use one of"
        f" {known}, or install a plugin for this one."
    )
