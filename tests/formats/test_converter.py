import json
import shutil
import struct

import gguf
import numpy as np
import pytest

from esker.formats import checkpoint_tensor, convert, read_gguf
from tests.formats.samples import (
    EXPERTS,
    HEAD,
    IMPORTERS,
    WIDTH,
    one_line_error,
    qwen_tensors,
    save_checkpoint,
)

LAYER = "model.layers.0."


def converted(folder, recipe="F32"):
    convert(folder, folder / "out.gguf", recipe, IMPORTERS)
    return folder / "out.gguf"


def read_by_gguf_package(path):
    return {t.name: gguf.dequantize(t.data, t.tensor_type) for t in gguf.GGUFReader(path).tensors}


def pop_experts(tensors):
    return [
        np.stack(
            [tensors.pop(f"{LAYER}mlp.experts.{e}.{role}_proj.weight") for e in range(EXPERTS)]
        )
        for role in ("gate", "up", "down")
    ]


@pytest.mark.parametrize(("shards", "stacked"), [(1, False), (3, False), (2, True)])
def test_tensors_get_llama_cpp_names_and_keep_their_values(tmp_path, monkeypatch, shards, stacked):
    monkeypatch.setattr(checkpoint_tensor, "_CHUNK_WEIGHTS", 1000)
    dense = qwen_tensors()
    gate, up, down = pop_experts(dense)
    fused = {"gate_up_proj": np.concatenate([gate, up], axis=1), "down_proj": down}
    saved = dense | {f"{LAYER}mlp.experts.{k}": v for k, v in fused.items()} if stacked else None
    found = read_by_gguf_package(converted(save_checkpoint(tmp_path, saved, shards=shards)))
    names = gguf.TensorNameMap(gguf.MODEL_ARCH.QWEN3MOE, 1)
    expected = {names.get_name(name, [".weight"]): values for name, values in dense.items()}
    for role, values in {"gate": gate, "up": up, "down": down}.items():
        expected[f"blk.0.ffn_{role}_exps.weight"] = values
    np.testing.assert_equal(found, expected)


def test_granite_pairs_neighbours_for_rope_and_ties_its_output(tmp_path):
    tensors = {name: t for name, t in qwen_tensors().items() if "_norm" not in name}
    gate, up, down = pop_experts(tensors)
    moe = LAYER + "block_sparse_moe."
    tensors[moe + "router.layer.weight"] = tensors.pop(LAYER + "mlp.gate.weight")
    tensors[moe + "input_linear.weight"] = np.concatenate([gate, up], axis=1)
    tensors[moe + "output_linear.weight"] = down
    config = {"intermediate_size": WIDTH, "tie_word_embeddings": True, "logits_scaling": 6}
    path = converted(save_checkpoint(tmp_path, tensors, model_type="granitemoe", **config))
    found = read_by_gguf_package(path)
    order = [head + row for head in (0, HEAD) for row in (0, 4, 1, 5, 2, 6, 3, 7)]
    for role in "qk":
        rows = tensors[f"{LAYER}self_attn.{role}_proj.weight"]
        assert np.array_equal(found[f"blk.0.attn_{role}.weight"], rows[order[: len(rows)]])
    assert np.array_equal(found["blk.0.ffn_up_exps.weight"], up)
    assert "output.weight" not in found
    assert read_gguf(path).number(".logit_scale") == 6


@pytest.mark.parametrize("dtype", ["F16", "BF16"])
def test_half_precision_checkpoints_are_read_exactly(tmp_path, dtype):
    exact = {name: np.round(t * 16) / 16 for name, t in qwen_tensors().items()}
    halves = {
        name: t.astype("f2") if dtype == "F16" else t.view("f2")[..., 1::2].copy()
        for name, t in exact.items()
    }
    file = save_checkpoint(tmp_path, halves) / "model.safetensors"
    content = file.read_bytes()
    end = 8 + struct.unpack_from("<Q", content)[0]
    header = content[8:end].replace(b'"F16"', f'"{dtype}"'.encode())  # NumPy has no BF16
    file.write_bytes(struct.pack("<Q", len(header)) + header + content[end:])
    found = read_by_gguf_package(converted(tmp_path))
    assert np.array_equal(found["output.weight"], exact["lm_head.weight"])


@pytest.mark.parametrize(
    ("recipe", "types"),
    [
        ("q4_k_m", "Q4_K Q6_K Q6_K Q8_0 F16 F32"),
        ("Q5_K_M", "Q5_K Q6_K Q6_K Q8_0 F16 F32"),
        ("Q6_K", "Q6_K Q6_K Q6_K Q8_0 F16 F32"),
        ("Q8_0", "Q8_0 Q8_0 Q8_0 Q8_0 F16 F32"),
        ("Q4_0", "Q4_0 Q4_0 Q6_K Q4_0 F16 F32"),
        ("F16", "F16 F16 F16 F16 F16 F32"),
        ("BF16", "BF16 BF16 BF16 BF16 BF16 F32"),
    ],
)
def test_recipes_choose_types_and_fall_back_for_short_rows(tmp_path, recipe, types):
    reports = []
    out = tmp_path / "out.gguf"
    convert(save_checkpoint(tmp_path), out, recipe, IMPORTERS, lambda *r: reports.append(r[1:]))
    weights = read_gguf(out).weights
    roles = (
        "blk.0.attn_q blk.0.attn_v output blk.0.ffn_down_exps blk.0.attn_output blk.0.ffn_gate_inp"
    )
    assert [weights[f"{role}.weight"].type.name for role in roles.split()] == types.split()
    assert reports[-1] == (sum(weight.nbytes for weight in weights.values()),) * 2


def test_rope_is_read_from_old_and_new_configurations(tmp_path):
    assert read_gguf(converted(save_checkpoint(tmp_path))).number(".rope.freq_base") == 5000
    save_checkpoint(
        tmp_path, rope_theta=None, rope_parameters={"rope_type": "default", "rope_theta": 7}
    )
    assert read_gguf(converted(tmp_path)).number(".rope.freq_base") == 7


def test_yarn_added_to_a_configuration_lengthens_the_context(tmp_path):
    model = read_gguf(
        converted(save_checkpoint(tmp_path, rope_scaling={"type": "yarn", "factor": 4}))
    )
    lengths = ".rope.scaling.original_context_length", ".context_length"
    assert (model.text(".rope.scaling.type"), *map(model.integer, lengths)) == ("yarn", 128, 512)


def test_recommended_sampling_is_kept(tmp_path):
    recommended = {"temperature": 1, "top_k": 20, "top_p": 0.5, "repetition_penalty": None}
    (save_checkpoint(tmp_path) / "generation_config.json").write_text(json.dumps(recommended))
    fields = gguf.GGUFReader(converted(tmp_path)).fields
    keys = gguf.Keys.General
    found = {name: field.contents() for name, field in fields.items() if "sampling" in name}
    assert found == {keys.SAMPLING_TEMP: 1, keys.SAMPLING_TOP_K: 20, keys.SAMPLING_TOP_P: 0.5}


def test_a_configuration_may_have_a_byte_order_mark_and_crlf(tmp_path):
    clean = converted(save_checkpoint(tmp_path)).read_bytes()
    for path in (tmp_path / "config.json", tmp_path / "chat_template.jinja"):
        path.write_bytes(b"\xef\xbb\xbf" + path.read_bytes().replace(b"\n", b"\r\n"))
    assert converted(tmp_path).read_bytes() == clean


@pytest.mark.parametrize(
    ("config", "cause"),
    [
        ({"model_type": "llama"}, "'llama'. Use one of granitemoe, qwen3_moe"),
        ({"rope_scaling": {"type": "linear", "factor": 2}}, "rope scaling"),
        ({"rope_parameters": {"rope_type": "yarn"}}, "'factor' is missing"),
        ({"rope_parameters": {"rope_type": "yarn", "factor": 2, "beta_fast": 8}}, "beta_fast"),
        ({"mlp_only_layers": [0]}, "dense layers"),
        ({"decoder_sparse_step": 2}, "dense layers"),
        ({"norm_topk_prob": False}, "routing weights"),
        ({"use_sliding_window": True}, "sliding-window"),
        ({"is_causal": False}, "looks ahead"),
        ({"attention_bias": True}, "biases"),
        ({"hidden_act": "gelu"}, "activation"),
        ({"quantization_config": {}}, "quantised"),
        ({"num_attention_heads": 0}, "num_attention_heads of 0"),
        ({"num_experts_per_tok": 4}, "more experts per token"),
        ({"hidden_size": "256"}, "'hidden_size' holds '256'"),
        ({"head_dim": 16}, "config.json calls for [32, 256]"),
        ({"num_hidden_layers": 10**12}, "model.layers.1.input_layernorm.weight is missing"),
    ],
)
def test_a_model_that_would_come_out_wrong_is_refused(tmp_path, config, cause):
    with one_line_error(cause):
        converted(save_checkpoint(tmp_path, **config))


def test_a_checkpoint_with_rotated_weights_is_refused(tmp_path):
    (tmp_path / "hadamard_packing.json").write_text('{"kind": "hadamard-weight-fold"}')
    with one_line_error("Hadamard"):
        converted(save_checkpoint(tmp_path))


@pytest.mark.parametrize(
    ("name", "values", "cause"),
    [
        ("lm_head.bias", np.zeros(4, "f4"), "no use for the tensor 'lm_head.bias'"),
        ("model.norm.weight", np.zeros(256, "i1"), "of type I8"),
        (LAYER + "self_attn.q_norm.weight", np.full(HEAD, np.nan, "f4"), "not numbers"),
    ],
)
def test_a_bad_tensor_is_refused_and_leaves_no_file(tmp_path, name, values, cause):
    before = set(save_checkpoint(tmp_path, qwen_tensors() | {name: values}).iterdir())
    with one_line_error(cause):
        converted(tmp_path)
    assert set(tmp_path.iterdir()) == before


@pytest.mark.parametrize(
    ("name", "damage", "cause"),
    [
        ("config.json", None, "no config.json"),
        ("config.json", lambda old: old[:-1], "JSON"),
        ("model-1.safetensors", None, "missing"),
        ("model-1.safetensors", lambda old: old[:-1024], "cut short"),
        ("model-1.safetensors", lambda old: b"version https://git-lfs", "git lfs pull"),
        ("model.safetensors.index.json", None, "safetensors format"),
        (
            "model.safetensors.index.json",
            lambda old: old.replace(b'"model-', b'"../'),
            "file's name",
        ),
        ("tokenizer.json", None, "no tokenizer.json"),
        ("tokenizer.json", lambda old: b"{}", "damaged"),
        ("tokenizer.json", lambda old: old.replace(b"NFC", b"NFKC"), "how it splits"),
        ("tokenizer.json", lambda old: old.replace(b'"BPE"', b'"Unigram"'), "byte-level BPE"),
    ],
)
def test_a_damaged_folder_is_refused(tmp_path, name, damage, cause):
    path = save_checkpoint(tmp_path, shards=2) / name
    path.write_bytes(damage(path.read_bytes())) if damage else path.unlink()
    with one_line_error(cause):
        converted(tmp_path)


def test_every_end_token_of_the_checkpoint_is_kept(tmp_path):
    (save_checkpoint(tmp_path) / "generation_config.json").write_text(
        json.dumps({"eos_token_id": [7]})
    )
    assert read_gguf(converted(tmp_path)).integer("tokenizer.ggml.eot_token_id") == 7


def test_a_full_disk_is_noticed_before_writing(tmp_path, monkeypatch):
    usage = shutil.disk_usage(tmp_path)._replace(free=1000)
    monkeypatch.setattr(shutil, "disk_usage", lambda path: usage)
    with one_line_error("GB free"):
        converted(save_checkpoint(tmp_path))
