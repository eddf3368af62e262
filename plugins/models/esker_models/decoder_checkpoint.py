"""What the checkpoints of mixture-of-experts decoders have in common."""

from dataclasses import dataclass
from typing import Any

from esker.formats import Checkpoint, CheckpointTensor, ModelFile

Tensors = dict[str, CheckpointTensor]

_NOT_CALLED_WEIGHTS = ("ssm_a", "ssm_dt.bias")
_USUAL_YARN = {
    "beta_fast": 32,
    "beta_slow": 1,
    "truncate": True,
    "attention_factor": None,
    "mscale": None,
}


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
    def from_config(
        cls, config: ModelFile, expert_width_key: str = "moe_intermediate_size"
    ) -> "Sizes":
        hidden, heads = positive(config, "hidden_size"), positive(config, "num_attention_heads")
        experts_key = "num_experts" if "num_experts" in config.metadata else "num_local_experts"
        return cls(
            vocabulary=positive(config, "vocab_size"),
            layers=positive(config, "num_hidden_layers"),
            hidden=hidden,
            heads=heads,
            kv_heads=positive(config, "num_key_value_heads", heads),
            head_size=positive(config, "head_dim", hidden // heads),
            experts=positive(config, experts_key),
            expert_width=positive(config, expert_width_key),
        )


def positive(config: ModelFile, key: str, default: int | None = None) -> int:
    value = config.integer(key, default)
    refuse_if(value == 0, config, f"a {key} of 0")
    return value


def refuse_if(present: object, config: ModelFile, feature: str) -> None:
    if present:
        raise config.error(f"esker cannot convert a model with {feature}. Use one without.")


def decoder_metadata(config: ModelFile, sizes: Sizes) -> dict[str, Any]:
    rope = rope_settings(config)
    refuse_if(rope.number("partial_rotary_factor", 1) != 1, config, "partial rope")
    return common_metadata(config, sizes) | {
        ".feed_forward_length": config.integer("intermediate_size", sizes.expert_width),
        ".rope.dimension_count": sizes.head_size,
    }


def common_metadata(config: ModelFile, sizes: Sizes) -> dict[str, Any]:
    refuse_if("quantization_config" in config.metadata, config, "quantised weights")
    rotated = config.path.with_name("hadamard_packing.json").exists()
    refuse_if(rotated, config, "Hadamard-rotated weights")
    refuse_if(not config.flag("is_causal", True), config, "attention that looks ahead")
    refuse_if(config.flag("attention_bias", False), config, "attention biases")
    refuse_if(config.text("hidden_act", "silu") != "silu", config, "an activation other than silu")
    refuse_if(sizes.head_size % 2, config, "heads of an odd size")
    used = positive(config, "num_experts_per_tok")
    refuse_if(used > sizes.experts, config, "more experts per token than it has")
    return {
        ".vocab_size": sizes.vocabulary,
        ".block_count": sizes.layers,
        ".context_length": positive(config, "max_position_embeddings"),
        ".embedding_length": sizes.hidden,
        ".attention.head_count": sizes.heads,
        ".attention.head_count_kv": sizes.kv_heads,
        ".attention.key_length": sizes.head_size,
        ".attention.value_length": sizes.head_size,
        ".attention.layer_norm_rms_epsilon": config.number("rms_norm_eps", 1e-6),
        ".rope.freq_base": rope_settings(config).number("rope_theta", 10_000),
        ".expert_count": sizes.experts,
        ".expert_used_count": used,
    } | _yarn_metadata(config)


def _yarn_metadata(config: ModelFile) -> dict[str, Any]:
    rope = rope_settings(config)
    kind = rope.text("rope_type", rope.text("type", "default"))
    refuse_if(kind not in ("default", "yarn"), config, "rope scaling other than YaRN")
    if kind == "default":
        return {}
    # GGUF has keys for some of these, but llama.cpp does not read them.
    unusual = [key for key, usual in _USUAL_YARN.items() if rope.metadata.get(key, usual) != usual]
    refuse_if(unusual, config, f"a YaRN {' and '.join(unusual)} of its own")
    context, factor = config.integer("max_position_embeddings"), rope.number("factor")
    refuse_if(not 1 <= factor <= 1024, config, f"a YaRN factor of {factor:g}")
    trained = positive(rope, "original_max_position_embeddings", context)
    return {
        ".context_length": max(context, int(trained * factor)),
        ".rope.scaling.type": "yarn",
        ".rope.scaling.factor": factor,
        ".rope.scaling.original_context_length": trained,
    }


def rope_settings(config: ModelFile) -> ModelFile:
    """transformers 5 gathers in `rope_parameters` what 4 kept at the top and in `rope_scaling`."""
    settings = dict(config.metadata)
    for key in ("rope_parameters", "rope_scaling"):  # users add the older one by hand
        group = config.metadata.get(key, {})
        refuse_if(type(group) is not dict, config, f"a {key} that is not a JSON object")
        settings |= {name: value for name, value in group.items() if value is not None}
    return ModelFile(config.path, settings, {})


def outer_tensors(checkpoint: Checkpoint, sizes: Sizes) -> Tensors:
    norm = checkpoint.take("model.norm.weight", sizes.hidden)
    return vocabulary_tensors(checkpoint, sizes) | {"output_norm.weight": norm}


def vocabulary_tensors(checkpoint: Checkpoint, sizes: Sizes) -> Tensors:
    table = (sizes.vocabulary, sizes.hidden)
    tensors = {"token_embd.weight": checkpoint.take("model.embed_tokens.weight", *table)}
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
    return {
        f"blk.{index}.{role}" + ("" if role in _NOT_CALLED_WEIGHTS else ".weight"): tensor
        for role, tensor in tensors.items()
    }
