"""What the checkpoints of plain pre-norm mixture-of-experts decoders have in common."""

from dataclasses import dataclass
from typing import Any

from esker.formats import Checkpoint, CheckpointTensor, ModelFile

Tensors = dict[str, CheckpointTensor]


@dataclass(frozen=True)
class Sizes:
    vocabulary: int
    layers: int
    hidden: int
    heads: int
    kv_heads: int
    head_size: int
    experts: int
    expert_width: int

    @classmethod
    def from_config(cls, config: ModelFile, expert_width_key: str) -> "Sizes":
        hidden, heads = _positive(config, "hidden_size"), _positive(config, "num_attention_heads")
        experts_key = "num_experts" if "num_experts" in config.metadata else "num_local_experts"
        return cls(
            vocabulary=_positive(config, "vocab_size"),
            layers=_positive(config, "num_hidden_layers"),
            hidden=hidden,
            heads=heads,
            kv_heads=_positive(config, "num_key_value_heads", heads),
            head_size=_positive(config, "head_dim", hidden // heads),
            experts=_positive(config, experts_key),
            expert_width=_positive(config, expert_width_key),
        )


def _positive(config: ModelFile, key: str, default: int | None = None) -> int:
    value = config.integer(key, default)
    refuse_if(value == 0, config, f"a {key} of 0")
    return value


def refuse_if(present: object, config: ModelFile, feature: str) -> None:
    if present:
        raise config.error(f"esker cannot convert a model with {feature}. Use one without.")


def decoder_metadata(config: ModelFile, sizes: Sizes) -> dict[str, Any]:
    refuse_if("quantization_config" in config.metadata, config, "quantised weights")
    refuse_if(config.flag("attention_bias", False), config, "attention biases")
    refuse_if(config.text("hidden_act", "silu") != "silu", config, "an activation other than silu")
    refuse_if(sizes.head_size % 2, config, "heads of an odd size")
    used = _positive(config, "num_experts_per_tok")
    refuse_if(used > sizes.experts, config, "more experts per token than it has")
    return {
        ".vocab_size": sizes.vocabulary,
        ".block_count": sizes.layers,
        ".context_length": _positive(config, "max_position_embeddings"),
        ".embedding_length": sizes.hidden,
        ".feed_forward_length": config.integer("intermediate_size", sizes.expert_width),
        ".attention.head_count": sizes.heads,
        ".attention.head_count_kv": sizes.kv_heads,
        ".attention.key_length": sizes.head_size,
        ".attention.value_length": sizes.head_size,
        ".attention.layer_norm_rms_epsilon": config.number("rms_norm_eps", 1e-6),
        ".rope.dimension_count": sizes.head_size,
        ".rope.freq_base": _rope_base(config),
        ".expert_count": sizes.experts,
        ".expert_used_count": used,
    }


def _rope_base(config: ModelFile) -> float:
    """transformers 5 gathers in `rope_parameters` what 4 kept at the top and in `rope_scaling`."""
    settings = dict(config.metadata)
    for key in ("rope_scaling", "rope_parameters"):
        group = config.metadata.get(key, {})
        kind = group.get("rope_type", group.get("type", "default")) if type(group) is dict else None
        refuse_if(kind != "default", config, "rope scaling")
        settings |= group
    rope = ModelFile(config.path, settings, {})
    refuse_if(rope.number("partial_rotary_factor", 1) != 1, config, "partial rope")
    return rope.number("rope_theta", 10_000)


def outer_tensors(checkpoint: Checkpoint, sizes: Sizes) -> Tensors:
    table = (sizes.vocabulary, sizes.hidden)
    tensors = {
        "token_embd.weight": checkpoint.take("model.embed_tokens.weight", *table),
        "output_norm.weight": checkpoint.take("model.norm.weight", sizes.hidden),
    }
    if checkpoint.config.flag("tie_word_embeddings", False):
        checkpoint.skip("lm_head.weight")
    else:
        tensors["output.weight"] = checkpoint.take("lm_head.weight", *table)
    return tensors


def attention_and_norms(checkpoint: Checkpoint, sizes: Sizes, layer: str) -> Tensors:
    queries, keys = sizes.heads * sizes.head_size, sizes.kv_heads * sizes.head_size
    hidden, take = sizes.hidden, checkpoint.take
    return {
        "attn_norm": take(f"{layer}.input_layernorm.weight", hidden),
        "attn_q": take(f"{layer}.self_attn.q_proj.weight", queries, hidden),
        "attn_k": take(f"{layer}.self_attn.k_proj.weight", keys, hidden),
        "attn_v": take(f"{layer}.self_attn.v_proj.weight", keys, hidden),
        "attn_output": take(f"{layer}.self_attn.o_proj.weight", hidden, queries),
        "ffn_norm": take(f"{layer}.post_attention_layernorm.weight", hidden),
    }


def stacked_experts(checkpoint: Checkpoint, sizes: Sizes, gate_up: str, down: str) -> Tensors:
    width = sizes.expert_width
    fused = checkpoint.take(gate_up, sizes.experts, 2 * width, sizes.hidden)
    return {
        "ffn_gate_exps": fused.rows_of_each(0, width),
        "ffn_up_exps": fused.rows_of_each(width, 2 * width),
        "ffn_down_exps": checkpoint.take(down, sizes.experts, sizes.hidden, width),
    }


def experts(checkpoint: Checkpoint, sizes: Sizes, module: str) -> Tensors:
    """transformers saves a layer's experts either stacked or one by one."""
    if f"{module}.gate_up_proj" in checkpoint:
        return stacked_experts(checkpoint, sizes, f"{module}.gate_up_proj", f"{module}.down_proj")
    inward = (sizes.expert_width, sizes.hidden)
    return {
        f"ffn_{role}_exps": CheckpointTensor.stack(
            [
                checkpoint.take(f"{module}.{expert}.{role}_proj.weight", *shape)
                for expert in range(sizes.experts)
            ]
        )
        for role, shape in (("gate", inward), ("up", inward), ("down", inward[::-1]))
    }


def in_block(index: int, tensors: Tensors) -> Tensors:
    return {f"blk.{index}.{role}.weight": tensor for role, tensor in tensors.items()}
