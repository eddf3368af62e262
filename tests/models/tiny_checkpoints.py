"""Tiny Hugging Face checkpoints with random weights, the same on every machine."""

import json
from pathlib import Path

import numpy as np
from safetensors.numpy import save_file

from tests.models import tiny_hybrids

RECORDED = Path(__file__).with_name("recorded")
BOUND = 1e-4
VOCABULARY, HIDDEN, WIDTH, EXPERTS, HEADS, KV_HEADS = 96, 128, 96, 8, 4, 2
COMMON = {
    "vocab_size": VOCABULARY,
    "hidden_size": HIDDEN,
    "num_hidden_layers": 2,
    "num_attention_heads": HEADS,
    "num_key_value_heads": KV_HEADS,
    "num_experts_per_tok": 3,
    "max_position_embeddings": 512,
    "hidden_act": "silu",
    "rms_norm_eps": 1e-6,
    "attention_bias": False,
}
# No value is a default, so that one that goes unread changes the logits.
CONFIGS = {
    "granitemoe": {
        **COMMON,
        "architectures": ["GraniteMoeForCausalLM"],
        "model_type": "granitemoe",
        "intermediate_size": WIDTH,
        "num_local_experts": EXPERTS,
        "rope_theta": 500.0,
        "embedding_multiplier": 3.0,
        "residual_multiplier": 0.7,
        "attention_multiplier": 0.3,
        "logits_scaling": 2.5,
        "tie_word_embeddings": True,
    },
    "qwen3moe": {
        **COMMON,
        "architectures": ["Qwen3MoeForCausalLM"],
        "model_type": "qwen3_moe",
        "head_dim": 64,  # not hidden_size / heads, as in the real model
        "intermediate_size": 2 * WIDTH,
        "moe_intermediate_size": WIDTH,
        "num_experts": EXPERTS,
        "norm_topk_prob": True,
        "decoder_sparse_step": 1,
        "mlp_only_layers": [],
        "rope_theta": 2000.0,
        "tie_word_embeddings": False,
    },
    **{name: COMMON | config for name, config in tiny_hybrids.CONFIGS.items()},
}
YARN = {"rope_type": "yarn", "factor": 4.0, "original_max_position_embeddings": 512}
CONFIGS["qwen4exp-yarn"] = CONFIGS["qwen4exp"] | {
    "rope_parameters": CONFIGS["qwen4exp"]["rope_parameters"] | YARN
}


def weights(architecture):
    if (hybrid := architecture.removesuffix("-yarn")) in tiny_hybrids.CONFIGS:
        return tiny_hybrids.weights(hybrid, VOCABULARY)
    config = CONFIGS[architecture]
    head = config.get("head_dim", HIDDEN // HEADS)
    random = np.random.RandomState(0)  # numpy never changes this generator's stream

    def matrix(*shape, gain=1.0):
        return random.standard_normal(shape) * gain / np.sqrt(shape[-1])

    def norm(size):
        return random.uniform(0.5, 1.5, size)

    tensors = {
        "model.embed_tokens.weight": matrix(VOCABULARY, HIDDEN, gain=4),
        "model.norm.weight": norm(HIDDEN) * random.choice([-1, 1], HIDDEN),
    }
    if not config["tie_word_embeddings"]:
        tensors["lm_head.weight"] = matrix(VOCABULARY, HIDDEN)
    for index in range(config["num_hidden_layers"]):
        layer = {
            "input_layernorm": norm(HIDDEN),
            "post_attention_layernorm": norm(HIDDEN),
            "self_attn.q_proj": matrix(HEADS * head, HIDDEN),
            "self_attn.k_proj": matrix(KV_HEADS * head, HIDDEN),
            "self_attn.v_proj": matrix(KV_HEADS * head, HIDDEN),
            "self_attn.o_proj": matrix(HIDDEN, HEADS * head, gain=1.5),
        }
        if architecture == "granitemoe":
            layer["block_sparse_moe.router.layer"] = matrix(EXPERTS, HIDDEN)
            layer["block_sparse_moe.input_linear"] = matrix(EXPERTS, 2 * WIDTH, HIDDEN)
            layer["block_sparse_moe.output_linear"] = matrix(EXPERTS, HIDDEN, WIDTH, gain=2)
        else:
            layer["self_attn.q_norm"], layer["self_attn.k_norm"] = norm(head), norm(head)
            layer["mlp.gate"] = matrix(EXPERTS, HIDDEN)
            for expert in range(EXPERTS):
                layer[f"mlp.experts.{expert}.gate_proj"] = matrix(WIDTH, HIDDEN)
                layer[f"mlp.experts.{expert}.up_proj"] = matrix(WIDTH, HIDDEN)
                layer[f"mlp.experts.{expert}.down_proj"] = matrix(HIDDEN, WIDTH, gain=2)
        tensors |= {f"model.layers.{index}.{name}.weight": value for name, value in layer.items()}
    return {name: value.astype(np.float32) for name, value in tensors.items()}


def write_checkpoint(architecture, folder):
    (folder / "config.json").write_text(json.dumps(CONFIGS[architecture]))
    save_file(weights(architecture), folder / "model.safetensors", metadata={"format": "pt"})


def recorded_tokens(architecture):
    return np.loadtxt(RECORDED / f"{architecture}.tokens.txt", dtype=np.int32)


def squared_errors(logits, expected):
    """For each position, normalised by the expected logits' own size."""
    return np.square(logits - expected).sum(1) / np.square(expected).sum(1)


def errors_from_recorded(architecture, logits):
    recorded = np.loadtxt(RECORDED / f"{architecture}.logits.txt")
    positions = recorded[:, 0].astype(int)
    errors = squared_errors(logits[positions], recorded[:, 1:])
    return dict(zip(positions.tolist(), errors.tolist(), strict=True))
