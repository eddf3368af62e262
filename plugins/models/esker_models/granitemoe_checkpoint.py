"""Imports IBM Granite MoE checkpoints."""

from typing import Any

from esker.formats import Checkpoint, CheckpointImporter, CheckpointTensor, ModelFile

from . import decoder_checkpoint as decoder
from .decoder_checkpoint import Sizes, Tensors


def _sizes(config: ModelFile) -> Sizes:
    return Sizes.from_config(config, expert_width_key="intermediate_size")


def _metadata(config: ModelFile) -> dict[str, Any]:
    return decoder.decoder_metadata(config, _sizes(config)) | {
        ".embedding_scale": config.number("embedding_multiplier", 1),
        ".residual_scale": config.number("residual_multiplier", 1),
        ".attention.scale": config.number("attention_multiplier", 1),
        ".logit_scale": config.number("logits_scaling", 1),
    }


def _tensors(checkpoint: Checkpoint) -> Tensors:
    sizes = _sizes(checkpoint.config)
    tensors = decoder.outer_tensors(checkpoint, sizes)
    for index in range(sizes.layers):
        layer = f"model.layers.{index}"
        block = decoder.attention_and_norms(checkpoint, sizes, layer)
        for role in ("attn_q", "attn_k"):
            block[role] = _with_adjacent_rope_pairs(block[role], sizes)
        block |= _mixture(checkpoint, sizes, f"{layer}.block_sparse_moe")
        tensors |= decoder.in_block(index, block)
    return tensors


def _with_adjacent_rope_pairs(projection: CheckpointTensor, sizes: Sizes) -> CheckpointTensor:
    """transformers rotates a head's two halves against each other; GGUF's Granite, neighbours."""
    halves = (-1, 2, sizes.head_size // 2, sizes.hidden)
    return projection.map(lambda rows: rows.reshape(halves).swapaxes(1, 2))


def _mixture(checkpoint: Checkpoint, sizes: Sizes, module: str) -> Tensors:
    if f"{module}.input_linear.weight" in checkpoint:
        router = f"{module}.router.layer.weight"
        gate_up, down = f"{module}.input_linear.weight", f"{module}.output_linear.weight"
        experts = decoder.stacked_experts(checkpoint, sizes, gate_up, down)
    else:
        router = f"{module}.router.weight"
        experts = decoder.experts(checkpoint, sizes, f"{module}.experts")
    return {"ffn_gate_inp": checkpoint.take(router, sizes.experts, sizes.hidden), **experts}


GRANITEMOE_IMPORTER = CheckpointImporter(("granitemoe",), "granitemoe", _metadata, _tensors)
