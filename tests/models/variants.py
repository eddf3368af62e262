"""Rewrites a converted F32 file: as other publishers lay it out, or with one thing made wrong."""

import numpy as np

from esker.formats import read_gguf, write_gguf
from esker.tensor import Weight
from tests.models.tiny_hybrids import DELTA_HEAD, KEY_HEADS, VALUE_HEADS

_EXPERTS = {"ffn_gate_up_exps": ("ffn_gate_exps", "ffn_up_exps")}
_FUSED = {
    "qwen35moe": _EXPERTS,
    "qwen4exp": {
        **_EXPERTS,
        "attn_qkv_gate": ("attn_qkv", "attn_gate"),
        "ssm_beta_alpha": ("ssm_beta", "ssm_alpha"),
        "hc_attn_down_inject": ("hc_attn_down", "hc_attn_inject"),
        "hc_ffn_down_inject": ("hc_ffn_down", "hc_ffn_inject"),
    },
}


def rewritten(path, change):
    file = read_gguf(path)
    metadata = dict(file.metadata)
    tensors = {name: weight.decode().copy() for name, weight in file.weights.items()}
    change(metadata, tensors)
    out = path.with_name(f"{path.stem}.{change.__name__}.gguf")
    write_gguf(out, metadata, [Weight.from_floats(*each) for each in tensors.items()])
    return out


def _blocks_with(role, tensors):
    blocks = [name.removesuffix(f"{role}.weight") for name in tensors if f".{role}." in name]
    assert blocks, role
    return blocks


def fused(metadata, tensors):
    for whole, parts in _FUSED[metadata["general.architecture"]].items():
        for block in _blocks_with(parts[0], tensors):
            halves = [tensors.pop(f"{block}{part}.weight") for part in parts]
            tensors[f"{block}{whole}.weight"] = np.concatenate(halves, axis=-2)


def with_other_habits(metadata, tensors):
    """What llama.cpp's converter writes differently."""
    architecture = metadata["general.architecture"]
    del metadata[f"{architecture}.vocab_size"]
    for block in _blocks_with("ffn_gate_inp_shexp", tensors):
        name = f"{block}ffn_gate_inp_shexp.weight"
        tensors[name] = tensors[name][None]
    if architecture == "qwen35moe":  # older files go by the interval alone
        del metadata["qwen35moe.attention.recurrent_layers"]
    else:  # it does not know the name that transformers now gives sparse layers
        metadata["qwen4exp.attention.compress_ratios"] = [0] * metadata["qwen4exp.block_count"]


def without_ngrams(metadata, tensors):
    tensors["per_layer_token_embd.weight"][:] = 0


def without_ngram_reset(metadata, tensors):
    metadata["qwen4exp.ple.eos_token_id"] += 1


def without_block_selection(metadata, tensors):
    metadata["qwen4exp.attention.indexer.top_k"] = 256


def without_head_reordering(metadata, tensors):
    """Puts the value heads back in the checkpoint's order."""
    heads = np.arange(VALUE_HEADS).reshape(-1, KEY_HEADS).T.ravel()
    values = np.arange(VALUE_HEADS * DELTA_HEAD).reshape(VALUE_HEADS, -1)[heads].ravel()
    for block in _blocks_with("ssm_out", tensors):
        for role in ("attn_qkv.weight", "attn_gate.weight", "ssm_conv1d.weight"):
            rows = tensors[block + role][-len(values) :]
            rows[:] = rows[values]
        for role in ("ssm_alpha.weight", "ssm_beta.weight", "ssm_a", "ssm_dt.bias"):
            tensors[block + role] = tensors[block + role][heads]
        tensors[block + "ssm_out.weight"] = tensors[block + "ssm_out.weight"][:, values]


FAULTS = {
    "qwen35moe": [without_head_reordering],
    "qwen4exp": [
        without_ngrams,
        without_ngram_reset,
        without_block_selection,
        without_head_reordering,
    ],
}
