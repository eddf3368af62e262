"""Whatever goes wrong, the user gets one line with the cause and the remedy."""

import re
import tracemalloc
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

from esker.tensor import BlockType, Weight
from tests.api.rig import card_backend, model_file, save
from tests.cli.shell import ON_CPU, esker
from tests.formats.samples import save_checkpoint

ASK = ("-p", "hi", "-n", 1)


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    return save(model_file(), tmp_path_factory.mktemp("model") / "tiny.gguf")


@pytest.fixture(autouse=True)
def _in_a_scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.mark.parametrize("command", [("run", *ASK), ("bench",), ("inspect",), ("pull",)])
@pytest.mark.parametrize(
    "spoil",
    [
        pytest.param(lambda data: b"", id="empty"),
        pytest.param(lambda data: data[:100], id="cut header"),
        pytest.param(lambda data: data[:-1024], id="cut weights"),
        pytest.param(lambda data: data[:8] + b"\xff" * 8 + data[16:], id="huge count"),
        pytest.param(lambda data: data[:4] + b"\x63" + data[5:], id="later version"),
        pytest.param(lambda data: b"<!DOCTYPE html><title>Sign in</title>", id="web page"),
        pytest.param(lambda data: b"PK\x03\x04" + data, id="archive"),
    ],
)
def test_a_damaged_or_foreign_file(model, command, spoil):
    Path("bad.gguf").write_bytes(spoil(model.read_bytes()))
    esker(*command, "bad.gguf").assert_refused("bad.gguf")


def test_a_missing_file():
    esker("run", "absent\n.gguf", *ASK).assert_refused("no file or folder", r"absent\n.gguf")


@pytest.mark.parametrize(
    ("key", "value", "phrase"),
    [
        ("general.architecture", "mamba9", "'mamba9' is unknown. Use a model of granitemoe"),
        ("general.architecture", "\x1b[2J" * 5000, "is unknown"),
        ("general.architecture", None, "general.architecture"),
        (".block_count", 2**62, "blk.3.attn_norm.weight is missing"),
        (".block_count", 2, "does not use the tensor 'blk.2."),
        (".block_count", 0, "no layers"),
        (".block_count", -1, "block_count"),
        (".block_count", "3", "block_count"),
        (".context_length", 0, "no context"),
        (".embedding_length", 0, "token_embd.weight"),
        (".attention.key_length", 0, "head size of 0"),
        (".attention.key_length", 2**31, "head size"),
        (".attention.key_length", 2**62, "head size"),
        (".attention.head_count", 0, "attn_q"),
        (".attention.head_count_kv", 0, "KV heads"),
        (".attention.head_count_kv", 3, "KV heads"),
        (".attention.layer_norm_rms_epsilon", -1.0, "epsilon"),
        (".rope.freq_base", float("nan"), "freq_base"),
        (".rope.dimension_count", 2**40, "rope"),
        (".rope.scaling.type", "yarn", "rope scaling"),
        (".rope.scaling.factor", 4.0, "rope scaling"),
        (".rope.scale_linear", 4.0, "rope scaling"),
        (".expert_count", 2**40, "ffn_gate_exps"),
        (".expert_used_count", 0, "0 of 12"),
        (".expert_used_count", 13, "13 of 12"),
        ("tokenizer.chat_template", None, "--raw"),
    ],
    ids=lambda value: str(value)[:24].encode("unicode_escape").decode(),
)
def test_hostile_metadata_is_refused_in_little_memory(key, value, phrase):
    save(model_file({"qwen3moe" + key if key[0] == "." else key: value}), Path("bad.gguf"))
    tracemalloc.start()
    try:
        outcome = esker("run", "bad.gguf", *ASK, *ON_CPU, "--context", 64)
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    outcome.assert_refused("bad.gguf", phrase)
    assert peak < 100 << 20


@pytest.mark.parametrize(
    ("key", "value", "phrase"),
    [("attention.head_count", 257, "head size of 0"), ("rope.scaling.finetuned", False, "rope")],
)
def test_a_granite_that_esker_cannot_run(key, value, phrase):
    metadata = {k.replace("qwen3moe", "granitemoe"): v for k, v in model_file().metadata.items()}
    metadata |= {"general.architecture": "granitemoe", f"granitemoe.{key}": value}
    save(model_file(metadata), Path("bad.gguf"))
    esker("run", "bad.gguf", *ASK, *ON_CPU).assert_refused(phrase)


def test_a_rope_scaled_by_one_is_not_scaled():
    scaling = {"qwen3moe.rope.scaling.type": "linear", "qwen3moe.rope.scaling.factor": 1.0}
    save(model_file(scaling), Path("fine.gguf"))
    assert esker("run", "fine.gguf", *ASK, *ON_CPU).status == 0


@pytest.mark.parametrize(
    ("kind", "phrase"),
    [(BlockType("TQ2_0", 35, 256, 66), "TQ2_0"), (BlockType("?", 999, 256, 84), "999")],
)
def test_an_unknown_weight_type(kind, phrase):
    old = model_file().weights["blk.1.attn_q.weight"]
    new = replace(old, type=kind, data=np.zeros((256, kind.block_bytes), np.uint8))
    save(model_file(weights={old.name: new}), Path("bad.gguf"))
    esker("run", "bad.gguf", *ASK, *ON_CPU).assert_refused("blk.1.attn_q.weight", phrase)


def test_a_tensor_that_the_model_would_ignore():
    bias = Weight.from_floats("blk.0.attn_q.bias", np.ones(256))
    save(model_file(weights={bias.name: bias}), Path("bad.gguf"))
    esker("run", "bad.gguf", *ASK, *ON_CPU).assert_refused("does not use", bias.name)


@pytest.mark.parametrize(("backend", "flag"), [("cpu", "--ram"), ("card", "--vram")])
@pytest.mark.parametrize("more", [(), ("--context", 1024), ("--chunk", 512)])
def test_a_small_budget_is_told_what_would_do(model, backend, flag, more):
    words = ["run", model, *ASK, "--backend", backend, "--threads", 1, *more, flag]
    with card_backend():
        refusal = esker(*words, "1MiB")
        refusal.assert_refused("1MiB on", "too little", f"Raise {flag}")
        assert esker(*words, re.search(r"at least (\w+)", refusal.stderr)[1]).status == 0


@pytest.mark.parametrize(
    ("words", "phrase"),
    [
        ("--backend tpu", "No backend is called 'tpu'. Choose from auto, cpu"),
        ("--device cpu:1", "no cpu:1"),
        ("--device cpu:x", "cuda:0=8GiB"),
        ("--device cpu:0=0", "budget of nothing"),
        ("--device auto:1", "cuda:0=8GiB"),
        ("--device cpu:0 --device auto", "one of several"),
        ("--backend cpu --option isa=mmx", "'mmx'"),
        ("--backend cpu --context 1025", "trained for 1024"),
        ("--backend cpu --context 2", "context holds 2"),
        ("--cache-policy magic", "frequency"),
        ("--temperature nan", "temperature is nan"),
        ("--raw --system x", "--system"),
        ("--contxt 5", "--context"),
        ("--threads many", "'--threads'"),
        ("-n 0", "esker run --help"),
        ("--context", "--context"),
        ("extra", "extra"),
    ],
)
def test_a_wrong_option(model, words, phrase):
    esker("run", model, *ASK, *words.split()).assert_refused(phrase)


def test_wrong_usage(model):
    esker("rnu").assert_refused("rnu", "esker --help")
    esker("convert").assert_refused("Missing argument", "esker convert --help")
    esker("run", model, stdin=b" \n").assert_refused("empty", "-p")
    esker("run", model, stdin=b"caf\xe9").assert_refused("UTF-8")
    esker("conformance", "--backend", "tpu").assert_refused("'tpu'")


@pytest.mark.parametrize(
    ("words", "phrase"),
    [
        ("score", "--text or --tokens"),
        ("score --text absent", "absent"),
        ("score --text empty", "empty"),
        ("score --tokens odd", "int32"),
        ("score --tokens words", "has 448"),
        ("score --tokens ids --against words", "--logits wrote"),
        ("score --tokens ids --against short.npy", "[2, 448]"),
        ("score --tokens ids --against nan.npy", "NaN"),
        ("score --tokens ids --against text.npy", "--logits wrote"),
        ("score --tokens ids --logits ids", "no .npy file"),
        ("score --tokens ids --logits .", "no .npy file"),
        ("score --tokens ids --logits ids/out.npy", "writable"),
        ("score --tokens ids --logits short.npy --context 2", "holds 2"),
        ("bench --tokens ids", "the file has 3"),
        ("bench --prompt 1000000000000", "Lower --prompt"),
    ],
)
def test_a_wrong_measurement_changes_no_file(model, words, phrase):
    for name, content in {"empty": b"", "odd": b"12345", "words": b"some words.\n"}.items():
        Path(name).write_bytes(content)
    np.array([1, 2, 3], "<i4").tofile("ids")
    np.save("short.npy", np.zeros((2, 448)))
    np.save("nan.npy", np.full((3, 448), np.nan))
    np.save("text.npy", np.full((3, 448), "a"))
    before = {path: path.read_bytes() for path in Path().iterdir()}
    esker(*words.split(), model, *ON_CPU).assert_refused(phrase)
    assert {path: path.read_bytes() for path in Path().iterdir()} == before


def test_an_unwritable_home_stops_only_what_must_be_kept(model, monkeypatch):
    monkeypatch.setenv("ESKER_HOME", str(model / "home"))
    assert esker("run", model, *ASK, *ON_CPU).status == 0
    esker("run", save_checkpoint(Path("checkpoint")), *ASK).assert_refused("ESKER_HOME")
