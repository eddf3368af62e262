"""Imports Qwen3.8-Flash-Next's n-gram embedding: its hash, its table and the layer that adds it."""

from typing import Any

import numpy as np

from esker.formats import Checkpoint, CheckpointTensor, ModelFile

from .decoder_checkpoint import Tensors, in_block, positive, refuse_if
from .hybrid_checkpoint import norm, recurrent_layers


def metadata(config: ModelFile) -> dict[str, Any]:
    layer = _layer(config)
    if layer is None:
        return {}
    hidden = config.integer("hidden_size")
    other_width = config.integer("ple_embed_dim", hidden) != hidden
    refuse_if(other_width, config, "a ple_embed_dim other than its hidden_size")
    refuse_if(_heads(config) < 1 or hidden % _heads(config), config, "uneven n-gram heads")
    image = "image_token_id" in config.metadata
    return {
        ".ple.layers": [layer],
        ".ple.ngram_size": _order(config),
        ".ple.heads_per_ngram": config.integer("heads_per_ngram", 8),
        ".ple.conv_kernel": _taps(config),
        ".ple.eos_token_id": _reset_token(config),
        **({".ple.image_token_id": config.integer("image_token_id")} if image else {}),
        ".embedding_length_per_layer_input": hidden // _heads(config),
    }


def hash_metadata(checkpoint: Checkpoint) -> dict[str, Any]:
    layer, heads = _layer(checkpoint.config), _heads(checkpoint.config)
    if layer is None:
        return {}
    module, take = f"model.layers.{layer}.ple.ple_embedding", checkpoint.take_integers
    constants = {
        ".ple.layer_multipliers": take(f"{module}.layer_multipliers", _order(checkpoint.config)),
        ".ple.head_offsets": (offsets := take(f"{module}.ngram_heads_offsets", heads)),
        ".ple.head_vocab_sizes": (sizes := take(f"{module}.ngram_heads_vocab_sizes", heads)),
    }
    rows = _table(checkpoint, module).shape[0]
    if (offsets < 0).any() or (sizes < 1).any() or (sizes > rows - offsets).any():
        raise checkpoint.config.error(
            f"the n-gram hash reaches outside its table of {rows:,} rows. Download the model again."
        )
    return {key: values.astype(np.uint64) for key, values in constants.items()}


def tensors(checkpoint: Checkpoint) -> Tensors:
    config, layer = checkpoint.config, _layer(checkpoint.config)
    if layer is None:
        return {}
    module, hidden = f"model.layers.{layer}.ple", config.integer("hidden_size")
    streams, taps = config.integer("hc_count") * hidden, _taps(config)
    convolution = checkpoint.take(f"{module}.conv1d.weight", streams, 1, taps)
    block = {
        "ple_key": checkpoint.take(f"{module}.key_proj.weight", streams, hidden),
        "ple_value": checkpoint.take(f"{module}.value_proj.weight", hidden, hidden),
        "ple_conv1d": convolution.map(np.squeeze, streams, taps),
    }
    for role in ("key", "query", "conv"):
        block[f"ple_norm_{role}"] = norm(checkpoint, f"{module}.norm_{role}", streams)
    table = _table(checkpoint, f"{module}.ple_embedding")
    return in_block(layer, block) | {"per_layer_token_embd.weight": table}


def _table(checkpoint: Checkpoint, module: str) -> CheckpointTensor:
    """100 GB in the real model, so it is only ever read a chunk at a time."""
    config = checkpoint.config
    width = config.integer("hidden_size") // _heads(config)

    def part(name: str) -> CheckpointTensor:
        return checkpoint.take(name, checkpoint.rows(name), width)

    if f"{module}.ngram_embedding.weight" in checkpoint:
        return part(f"{module}.ngram_embedding.weight")
    count = positive(config, "split_ngram_parts", 512)
    return CheckpointTensor.concatenate(
        [part(f"{module}.ngram_embedding.shard_{index}.weight") for index in range(count)]
    )


def _layer(config: ModelFile) -> int | None:
    """The checkpoint counts from 1 here, and GGUF from 0."""
    layers = {number - 1 for number in config.integers("ple_layer_ids", [])}
    refuse_if(len(layers) > 1, config, "several n-gram layers")
    recurrent = {index for index, each in enumerate(recurrent_layers(config)) if each}
    refuse_if(layers - recurrent, config, "n-grams outside its linear-attention layers")
    return min(layers, default=None)


def _reset_token(config: ModelFile) -> int:
    """Of a list, transformers takes the first."""
    listed = config.metadata.get("eos_token_id")
    if listed and isinstance(listed, list):
        return config.integers("eos_token_id")[0]
    return config.integer("eos_token_id")


def _order(config: ModelFile) -> int:
    return config.integer("ngram_size", 3)


def _heads(config: ModelFile) -> int:
    return (_order(config) - 1) * config.integer("heads_per_ngram", 8)


def _taps(config: ModelFile) -> int:
    return positive(config, "ple_conv_kernel_size", 4)
