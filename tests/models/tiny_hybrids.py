"""Configurations and random weights of tiny Qwen hybrids, scaled so that every branch matters."""

import numpy as np

HIDDEN, STREAMS, RANK, RESET_TOKEN = 128, 4, 32, 11
EXPERTS, WIDTH, SHARED_WIDTH = 8, 96, 64
HEADS, KV_HEADS, HEAD = 4, 2, 64
KEY_HEADS, VALUE_HEADS, DELTA_HEAD = 2, 6, 32
INDEX_HEADS, INDEX_HEAD = 4, 32
LINEAR, FULL = "linear_attention", "full_attention"

# What transformers derives from the configuration below; the recording checks that it does.
MULTIPLIERS = [64343153921368269, 59473814669861233, 55314113489879299]
NGRAM_ROWS = [101, 103, 107, 109]
TABLE_ROWS, TABLE_PARTS = 512, 16

_COMMON = {
    "head_dim": HEAD,
    "linear_num_key_heads": KEY_HEADS,
    "linear_num_value_heads": VALUE_HEADS,
    "linear_key_head_dim": DELTA_HEAD,
    "linear_value_head_dim": DELTA_HEAD,
    "linear_conv_kernel_dim": 4,
    "num_experts": EXPERTS,
    "moe_intermediate_size": WIDTH,
    "shared_expert_intermediate_size": SHARED_WIDTH,
    "mtp_num_hidden_layers": 1,
    "tie_word_embeddings": False,
    "rope_parameters": {
        "rope_type": "default",
        "rope_theta": 300.0,
        "partial_rotary_factor": 0.25,
        "mrope_section": [3, 3, 2],
        "mrope_interleaved": True,
    },
}
CONFIGS = {
    "qwen35moe": {
        **_COMMON,
        "architectures": ["Qwen3_5MoeForCausalLM"],
        "model_type": "qwen3_5_moe_text",
        "num_hidden_layers": 4,
        "layer_types": [LINEAR, FULL, LINEAR, FULL],
    },
    "qwen4exp": {
        **_COMMON,
        "architectures": ["Qwen4ExpForCausalLM"],
        "model_type": "qwen4_exp_text",
        "num_hidden_layers": 5,
        "layer_types": [LINEAR, LINEAR, FULL, LINEAR, FULL],  # no interval describes this
        "output_gate_type": "sigmoid",
        "hc_count": STREAMS,
        "hc_lowrank": RANK,
        "indexer_n_heads": INDEX_HEADS,
        "indexer_kv_heads": 1,
        "indexer_head_dim": INDEX_HEAD,
        "indexer_budget": 32,
        "indexer_compress_ratio": 4,
        "ple_layer_ids": [2],
        "heads_per_ngram": 2,
        "ngram_vocab_size_base": 100,
        "split_ngram_parts": TABLE_PARTS,
        "eos_token_id": RESET_TOKEN,
    },
}


def weights(architecture, vocabulary):
    """With the draft layer of the published checkpoints, which transformers passes over."""
    draw = _Draw()
    has_streams = architecture == "qwen4exp"
    width = STREAMS * HIDDEN if has_streams else HIDDEN
    kinds = CONFIGS[architecture]["layer_types"]
    modules = {
        "model.embed_tokens": draw.matrix(vocabulary, HIDDEN, gain=8),
        "lm_head": draw.matrix(vocabulary, HIDDEN),
        "model.layers": {i: _layer(draw, kind, has_streams) for i, kind in enumerate(kinds)},
        "mtp.layers.0": _layer(draw, FULL, has_streams),
        "mtp.pre_fc_norm_embedding": draw.norm(HIDDEN),
        "mtp.pre_fc_norm_hidden": draw.norm(width),
    }
    if has_streams:
        modules |= {
            "model.layers.1.ple": _ngram_layer(draw),
            "model.hyper_connection_mixer": _stream_mixer(draw),
            "mtp.hyper_connection_mixer": _stream_mixer(draw),
            "mtp.fc_embedding": draw.matrix(HIDDEN, HIDDEN),
            "mtp.fc_hidden": draw.matrix(HIDDEN, HIDDEN),
        }
    else:
        modules |= {
            "model.norm": draw.norm(HIDDEN),
            "mtp.norm": draw.norm(HIDDEN),
            "mtp.fc": draw.matrix(HIDDEN, 2 * HIDDEN),
        }
    return dict(_flattened(modules))


def _flattened(modules, prefix=""):
    """A name that ends with "!" is a bare parameter; the others are modules with a weight."""
    for name, value in modules.items():
        if isinstance(value, dict):
            yield from _flattened(value, f"{prefix}{name}.")
        else:
            yield prefix + (name[:-1] if name.endswith("!") else f"{name}.weight"), value


class _Draw:
    def __init__(self):
        self._random = np.random.RandomState(0)  # numpy never changes this generator's stream

    def matrix(self, *shape, gain=1.0):
        return (self._random.standard_normal(shape) * gain / np.sqrt(shape[-1])).astype("f4")

    def between(self, low, high, size):
        return self._random.uniform(low, high, size).astype("f4")

    def norm(self, size):
        return self.between(-0.5, 0.5, size)


def _layer(draw, kind, has_streams):
    layer = {"mlp": _mixture(draw)}
    if kind == LINEAR:
        layer["linear_attn"] = _delta_net(draw)
    else:
        layer["self_attn"] = _attention(draw) | ({"indexer": _indexer(draw)} if has_streams else {})
    if not has_streams:
        return layer | {f"{at}_layernorm": draw.norm(HIDDEN) for at in ("input", "post_attention")}
    for part in ("attn", "mlp"):
        inject = {"block_inject_weight": draw.matrix(STREAMS, STREAMS * HIDDEN, gain=4)}
        layer[f"{part}_hyper_connection"] = _stream_mixer(draw) | inject
    return layer


def _mixture(draw):
    return {
        "gate": draw.matrix(EXPERTS, HIDDEN, gain=2),
        "experts.gate_up_proj!": draw.matrix(EXPERTS, 2 * WIDTH, HIDDEN),
        "experts.down_proj!": draw.matrix(EXPERTS, HIDDEN, WIDTH, gain=2),
        "shared_expert_gate": draw.matrix(1, HIDDEN),
        "shared_expert.gate_proj": draw.matrix(SHARED_WIDTH, HIDDEN),
        "shared_expert.up_proj": draw.matrix(SHARED_WIDTH, HIDDEN),
        "shared_expert.down_proj": draw.matrix(HIDDEN, SHARED_WIDTH, gain=2),
    }


def _delta_net(draw):
    values = VALUE_HEADS * DELTA_HEAD
    channels = 2 * KEY_HEADS * DELTA_HEAD + values
    return {
        "in_proj_qkv": draw.matrix(channels, HIDDEN),
        "in_proj_z": draw.matrix(values, HIDDEN),
        "in_proj_a": draw.matrix(VALUE_HEADS, HIDDEN),
        "in_proj_b": draw.matrix(VALUE_HEADS, HIDDEN),
        "conv1d": draw.matrix(channels, 1, 4, gain=1.5),
        "A_log!": draw.between(-4, 0, VALUE_HEADS),  # memories of 1 to 80 tokens
        "dt_bias!": draw.between(-1, 1, VALUE_HEADS),
        "norm": draw.between(0.5, 1.5, DELTA_HEAD),
        "out_proj": draw.matrix(HIDDEN, values),
    }


def _attention(draw):
    return {
        "q_proj": draw.matrix(2 * HEADS * HEAD, HIDDEN),
        "k_proj": draw.matrix(KV_HEADS * HEAD, HIDDEN),
        "v_proj": draw.matrix(KV_HEADS * HEAD, HIDDEN),
        "o_proj": draw.matrix(HIDDEN, HEADS * HEAD, gain=6),
        "q_norm": draw.norm(HEAD),
        "k_norm": draw.norm(HEAD),
    }


def _indexer(draw):
    return {
        "index_qk_proj": draw.matrix((INDEX_HEADS + 1) * INDEX_HEAD, HIDDEN),
        "q_layernorm": draw.norm(INDEX_HEAD),
        "k_layernorm": draw.norm(INDEX_HEAD),
    }


def _stream_mixer(draw):
    return {
        "hc_norm": draw.norm(STREAMS * HIDDEN),
        "input_mix_weight_down": draw.matrix(RANK, STREAMS * HIDDEN, gain=4),
        "input_mix_weight_up": draw.matrix(STREAMS * HIDDEN, RANK, gain=2),
    }


def _ngram_layer(draw):
    row = HIDDEN // len(NGRAM_ROWS)
    parts = np.split(draw.matrix(TABLE_ROWS, row, gain=row**0.5), TABLE_PARTS)
    return {
        "ple_embedding": {
            "layer_multipliers!": np.array(MULTIPLIERS, np.int64),
            "ngram_heads_vocab_sizes!": np.array(NGRAM_ROWS, np.int64),
            "ngram_heads_offsets!": np.cumsum([0, *NGRAM_ROWS[:-1]], dtype=np.int64),
            "ngram_embedding": {f"shard_{index}": part for index, part in enumerate(parts)},
        },
        "key_proj": draw.matrix(STREAMS * HIDDEN, HIDDEN),
        "value_proj": draw.matrix(HIDDEN, HIDDEN),
        "conv1d": draw.matrix(STREAMS * HIDDEN, 1, 4),
        **{f"norm_{role}": draw.norm(STREAMS * HIDDEN) for role in ("key", "query", "conv")},
    }
