"""A tiny random qwen4exp: streams, DeltaNet, sparse attention, n-grams and a shared expert."""

from functools import cache
from pathlib import Path
from typing import Any

import numpy as np

from esker import nn
from esker.formats import ModelFile
from esker.hooks.registry import find_architecture
from esker.nn.model import build_model
from esker.tensor import Weight

from .weights import random_gain, random_weight

WIDTH, VOCABULARY, EXPERTS, STREAMS, RANK = 256, 301, 12, 4, 32
_WIDE = STREAMS * WIDTH
_RECURRENT = [True, False, True]

_SIZES = {
    "block_count": len(_RECURRENT),
    "context_length": 1024,
    "embedding_length": WIDTH,
    "embedding_length_per_layer_input": 32,
    "attention.head_count": 4,
    "attention.head_count_kv": 2,
    "attention.key_length": 64,
    "attention.layer_norm_rms_epsilon": 1e-6,
    "attention.recurrent_layers": np.array(_RECURRENT),
    "attention.compress_ratios": np.array([0, 4, 0]),
    "attention.indexer.head_count": 4,
    "attention.indexer.key_length": 32,
    "attention.indexer.top_k": 32,
    "rope.freq_base": 1e4,
    "rope.dimension_count": 16,
    "expert_count": EXPERTS,
    "expert_used_count": 3,
    "expert_feed_forward_length": 64,
    "expert_shared_feed_forward_length": 64,
    "ssm.conv_kernel": 4,
    "ssm.state_size": 32,
    "ssm.group_count": 2,
    "ssm.time_step_rank": 4,
    "hyper_connection.count": STREAMS,
    "hyper_connection.low_rank": RANK,
    "ple.layers": [0],
    "ple.ngram_size": 3,
    "ple.heads_per_ngram": 2,
    "ple.conv_kernel": 4,
    "ple.eos_token_id": 7,
    "ple.layer_multipliers": [23703573157769, 20109073645365, 8052911324071],
    "ple.head_offsets": [0, 101, 204, 311],
    "ple.head_vocab_sizes": [101, 103, 107, 109],
}

# A name's type and shape, or the width of a norm.
Forms = dict[str, Any]


def _connection(name: str) -> Forms:
    down, up = ("F32", RANK, _WIDE), ("Q8_0", _WIDE, RANK)
    return {f"{name}_norm": _WIDE, f"{name}_down": down, f"{name}_up": up}


_GLOBAL: Forms = _connection("output_hc") | {
    "token_embd": ("Q4_K", VOCABULARY, WIDTH),
    "output": ("Q6_K", VOCABULARY, WIDTH),
    "per_layer_token_embd": ("Q8_0", 420, 32),
}
_EVERY_LAYER: Forms = {
    **_connection("hc_attn"),
    **_connection("hc_ffn"),
    "hc_attn_inject": ("F32", STREAMS, _WIDE),
    "hc_ffn_inject": ("F32", STREAMS, _WIDE),
    "ffn_gate_inp": ("F32", EXPERTS, WIDTH),
    "ffn_gate_exps": ("Q4_K", EXPERTS, 64, WIDTH),
    "ffn_up_exps": ("Q4_K", EXPERTS, 64, WIDTH),
    "ffn_down_exps": ("Q8_0", EXPERTS, WIDTH, 64),
    "ffn_gate_inp_shexp": ("F32", WIDTH),
    "ffn_gate_shexp": ("Q4_K", 64, WIDTH),
    "ffn_up_shexp": ("Q4_K", 64, WIDTH),
    "ffn_down_shexp": ("Q8_0", WIDTH, 64),
}
_DELTA_NET: Forms = {
    "attn_qkv_gate": ("Q4_K", 256 + 128, WIDTH),
    "ssm_beta_alpha": ("F32", 8, WIDTH),
    "ssm_conv1d": ("F32", 256, 4),
    "ssm_norm": 32,
    "ssm_out": ("Q8_0", WIDTH, 128),
}
_ATTENTION: Forms = {
    "attn_q": ("Q4_K", 512, WIDTH),
    "attn_k": ("Q4_K", 128, WIDTH),
    "attn_v": ("Q6_K", 128, WIDTH),
    "attn_output": ("Q8_0", WIDTH, 256),
    "indexer.q_proj": ("F32", 128, WIDTH),
    "indexer.k_proj": ("F32", 32, WIDTH),
    **dict.fromkeys(("attn_q_norm", "attn_k_norm"), 64),
    **dict.fromkeys(("indexer.q_norm", "indexer.k_norm"), 32),
}
_NGRAMS: Forms = {
    "ple_key": ("Q8_0", _WIDE, 128),
    "ple_value": ("F32", WIDTH, 128),
    "ple_conv1d": ("F16", _WIDE, 4),
    **dict.fromkeys(("ple_norm_key", "ple_norm_query", "ple_norm_conv"), _WIDE),
}
_GAINS = {"token_embd": WIDTH**0.5, "per_layer_token_embd": 32**0.5, "ssm_out": 0.5}


@cache
def flash_file() -> ModelFile:
    rng, weights = np.random.default_rng(2), []

    def add(prefix: str, forms: Forms) -> None:
        for part, form in forms.items():
            name = f"{prefix}{part}.weight"
            if isinstance(form, int):
                weights.append(random_gain(rng, form, name))
            else:
                weights.append(random_weight(rng, *form, name=name, gain=_GAINS.get(part, 1.0)))

    add("", _GLOBAL)
    add("blk.0.", _NGRAMS)
    for layer, recurrent in enumerate(_RECURRENT):
        add(f"blk.{layer}.", _EVERY_LAYER | (_DELTA_NET if recurrent else _ATTENTION))
        if recurrent:
            weights.append(Weight.from_floats(f"blk.{layer}.ssm_a", -rng.uniform(0.1, 1, 4)))
            weights.append(Weight.from_floats(f"blk.{layer}.ssm_dt.bias", rng.uniform(-4, -2, 4)))
    metadata = {f"qwen4exp.{key}": value for key, value in _SIZES.items()}
    named = {weight.name: weight for weight in weights}
    return ModelFile(Path("tiny"), {"general.architecture": "qwen4exp", **metadata}, named)


@cache
def flash() -> nn.Model:
    return build_model(find_architecture(flash_file()), flash_file())
