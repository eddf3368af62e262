"""Converting Qwen's hybrids. tests/models shows that the result gives the right logits."""

import json
import tracemalloc

import numpy as np
import pytest

from esker.formats import checkpoint_tensor, convert, read_gguf
from esker.formats.recipes import find_recipe
from tests.formats.samples import IMPORTERS, one_line_error, save_checkpoint
from tests.models import tiny_hybrids
from tests.models.tiny_checkpoints import CONFIGS, VOCABULARY

NGRAMS = "model.layers.1.ple.ple_embedding."
SHARD = NGRAMS + "ngram_embedding.shard_{}.weight"
TABLE = "per_layer_token_embd.weight"


def weights(architecture="qwen4exp"):
    return tiny_hybrids.weights(architecture, VOCABULARY)


def save(folder, tensors, config):
    save_checkpoint(folder, tensors, shards=3)
    for name in ("tokenizer.json", "tokenizer_config.json"):
        (folder / name).unlink()
    (folder / "config.json").write_text(json.dumps(config))
    return folder


def converted(folder, tensors=None, config=CONFIGS["qwen4exp"], recipe="F32"):
    save(folder, tensors or weights(), config)
    convert(folder, folder / "out.gguf", recipe, IMPORTERS, name="tiny")
    return read_gguf(folder / "out.gguf")


@pytest.mark.parametrize("architecture", tiny_hybrids.CONFIGS)
def test_a_multimodal_wrapper_gives_the_same_file_as_its_text_model(tmp_path, architecture):
    tensors, config = weights(architecture), CONFIGS[architecture]
    inner = {name.replace("model.", "model.language_model."): t for name, t in tensors.items()}
    inner["model.visual.blocks.0.attn.qkv.bias"] = np.ones(4, "f4")
    wrapper = {"model_type": config["model_type"].removesuffix("_text"), "text_config": config}
    wrapped = converted(tmp_path / "wrapped", inner, wrapper | {"vision_config": {}})
    assert wrapped.path.read_bytes() == converted(tmp_path, tensors, config).path.read_bytes()


@pytest.mark.parametrize("architecture", tiny_hybrids.CONFIGS)
def test_the_draft_layer_is_an_extra_block_only_if_its_weights_are_there(tmp_path, architecture):
    tensors, config = weights(architecture), CONFIGS[architecture]
    layers = config["num_hidden_layers"]
    full = converted(tmp_path, tensors, config)
    assert (full.integer(".block_count"), full.integer(".nextn_predict_layers")) == (layers + 1, 1)
    assert full.flags(".attention.recurrent_layers")[layers - 2 :] == [True, False, False]
    halves = [tensors[name] for name in sorted(tensors) if name.startswith("mtp.fc")]
    joined = full.weights[f"blk.{layers}.nextn.eh_proj.weight"].decode()
    assert np.array_equal(joined, np.hstack(halves))
    plain = converted(tmp_path, {k: t for k, t in tensors.items() if "mtp" not in k}, config)
    assert plain.integer(".block_count") == layers
    assert set(plain.weights) == {k for k in full.weights if not k.startswith(f"blk.{layers}.")}


def test_the_table_and_its_hash_are_exact_whether_in_parts_or_whole(tmp_path):
    tensors = weights()
    in_parts = converted(tmp_path / "parts", tensors)
    table = np.concatenate([tensors.pop(SHARD.format(i)) for i in range(tiny_hybrids.TABLE_PARTS)])
    whole = converted(tmp_path, tensors | {NGRAMS + "ngram_embedding.weight": table})
    for model in (in_parts, whole):
        assert np.array_equal(model.weights[TABLE].decode(), table)
        multipliers = model.metadata["qwen4exp.ple.layer_multipliers"]
        assert (multipliers.dtype, multipliers.tolist()) == ("u8", tiny_hybrids.MULTIPLIERS)


def test_the_table_is_never_held_in_memory(tmp_path, monkeypatch):
    monkeypatch.setattr(checkpoint_tensor, "_CHUNK_WEIGHTS", 1 << 16)
    large = np.ones((1 << 17, 32), "f4")
    folder = save(tmp_path, weights() | {SHARD.format(3): large}, CONFIGS["qwen4exp"])
    convert(folder, folder / "out.gguf", "F16", IMPORTERS)  # imports are not counted
    tracemalloc.start()
    convert(folder, folder / "out.gguf", "F16", IMPORTERS)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert read_gguf(folder / "out.gguf").weights[TABLE].shape[0] > len(large)
    assert peak < large.nbytes / 4


@pytest.mark.parametrize(
    ("name", "row", "types"),
    [
        ("blk.7.ffn_gate_exps.weight", 2560, "Q4_K Q5_K Q4_0 F16"),
        ("blk.7.ffn_down_exps.weight", 640, "Q5_0 Q5_1 Q4_0 F16"),
        ("blk.0.ffn_down_exps.weight", 640, "Q8_0 Q8_0 Q4_0 F16"),
        (TABLE, 160, "Q5_0 Q5_1 Q4_0 F16"),
        ("blk.7.hc_attn_up.weight", 320, "Q8_0 Q8_0 Q8_0 F16"),
        ("output_hc_down.weight", 10240, "Q8_0 Q8_0 Q8_0 F16"),
        ("blk.7.hc_ffn_inject.weight", 10240, "BF16 BF16 BF16 F16"),
        ("blk.7.indexer.k_proj.weight", 2560, "BF16 BF16 BF16 F16"),
        ("blk.1.ple_conv1d.weight", 4, "F32 F32 F32 F32"),
    ],
)
def test_recipes_suit_the_true_row_lengths(name, row, types):
    recipes = map(find_recipe, ("Q4_K_M", "Q5_K_M", "Q4_0", "F16"))
    assert [r.type_of(name, (8, row), 48, False).name for r in recipes] == types.split()


@pytest.mark.parametrize(
    ("recipe", "kind", "bound"), [("Q4_K_M", "Q5_0", 3e-3), ("Q5_K_M", "Q5_1", 2e-3)]
)
def test_a_quantised_table_is_close_to_the_exact_one(tmp_path, recipe, kind, bound):
    exact = converted(tmp_path / "exact").weights[TABLE].decode()
    table = converted(tmp_path, recipe=recipe).weights[TABLE]
    assert table.type.name == kind
    assert np.square(table.decode() - exact).sum() < bound * np.square(exact).sum()


def test_layers_may_be_given_by_an_interval_and_the_reset_token_in_a_list(tmp_path):
    config = CONFIGS["qwen35moe"] | {"layer_types": None, "full_attention_interval": 2}
    assert (
        converted(tmp_path, weights("qwen35moe"), config).integer(".full_attention_interval") == 2
    )
    model = converted(tmp_path, config=CONFIGS["qwen4exp"] | {"eos_token_id": [5, 7]})
    assert model.integer(".ple.eos_token_id") == 5


@pytest.mark.parametrize(
    ("config", "cause"),
    [
        ({"output_gate_type": None}, "other than sigmoid"),
        ({"linear_value_head_dim": 64}, "differ in size"),
        ({"linear_num_value_heads": 5}, "unevenly shared"),
        ({"layer_types": ["linear_attention"]}, "1 layer_types for 5"),
        ({"layer_types": ["sliding_attention"] * 5}, "other than linear and full"),
        ({"num_hidden_layers": 10**12}, "layers"),
        ({"indexer_budget": 30}, "whole blocks"),
        ({"indexer_kv_heads": 2}, "several indexer key heads"),
        ({"ple_layer_ids": [1, 2]}, "several n-gram layers"),
        ({"ple_layer_ids": [3]}, "outside its linear-attention layers"),
        ({"ple_layer_ids": []}, "no use for the tensor"),
        ({"ple_embed_dim": 64}, "ple_embed_dim"),
        ({"heads_per_ngram": 0}, "uneven n-gram heads"),
        ({"eos_token_id": None}, "'eos_token_id' is missing"),
        ({"split_ngram_parts": 17}, "shard_16.weight is missing"),
        ({"split_ngram_parts": 2}, "reaches outside its table"),
        ({"rope_parameters": {"rope_type": "dynamic"}}, "rope scaling"),
        ({"norm_topk_prob": False}, "routing weights"),
        ({"text_config": 3}, "text_config"),
    ],
)
def test_a_hybrid_that_would_come_out_wrong_is_refused(tmp_path, config, cause):
    with one_line_error(cause):
        converted(tmp_path, config=CONFIGS["qwen4exp"] | config)
