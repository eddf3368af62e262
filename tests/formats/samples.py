"""Small checkpoints and tokenizers to test with."""

import json
import shutil
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import pytest
from safetensors.numpy import save_file

from esker.errors import EskerError
from esker.formats import ModelFile, write_gguf
from esker.formats.checkpoint_tokenizer import tokenizer_metadata
from esker.tensor import Weight
from esker_models.granitemoe_checkpoint import GRANITEMOE_IMPORTER
from esker_models.qwen3moe_checkpoint import QWEN3MOE_IMPORTER
from esker_models.qwen4exp_checkpoint import QWEN4EXP_IMPORTER
from esker_models.qwen35moe_checkpoint import QWEN35MOE_IMPORTER

IMPORTERS = [GRANITEMOE_IMPORTER, QWEN3MOE_IMPORTER, QWEN35MOE_IMPORTER, QWEN4EXP_IMPORTER]
RECORDED = Path(__file__).parent / "recorded"
VOCABULARY, HIDDEN, HEAD, EXPERTS, WIDTH = 448, 256, 8, 3, 32

CONFIG = {
    "model_type": "qwen3_moe",
    "vocab_size": VOCABULARY,
    "num_hidden_layers": 1,
    "hidden_size": HIDDEN,
    "num_attention_heads": 2,
    "num_key_value_heads": 1,
    "head_dim": HEAD,
    "num_experts": EXPERTS,
    "num_experts_per_tok": 2,
    "moe_intermediate_size": WIDTH,
    "norm_topk_prob": True,
    "max_position_embeddings": 128,
    "rope_theta": 5000,
    "rope_scaling": None,
}


def recorded(name):
    return json.loads((RECORDED / f"{name}.json").read_bytes())


@contextmanager
def one_line_error(*phrases, kind=EskerError):
    with pytest.raises(kind) as caught:
        yield
    message = str(caught.value)
    assert message.isprintable() and len(message) < 700
    for phrase in phrases:
        assert phrase in message


def qwen_tensors(seed=0):
    shapes = {
        "model.embed_tokens": (VOCABULARY, HIDDEN),
        "model.norm": (HIDDEN,),
        "lm_head": (VOCABULARY, HIDDEN),
    }
    layer = {
        "input_layernorm": (HIDDEN,),
        "post_attention_layernorm": (HIDDEN,),
        "self_attn.q_proj": (2 * HEAD, HIDDEN),
        "self_attn.k_proj": (HEAD, HIDDEN),
        "self_attn.v_proj": (HEAD, HIDDEN),
        "self_attn.o_proj": (HIDDEN, 2 * HEAD),
        "self_attn.q_norm": (HEAD,),
        "self_attn.k_norm": (HEAD,),
        "mlp.gate": (EXPERTS, HIDDEN),
    }
    for expert in range(EXPERTS):
        layer[f"mlp.experts.{expert}.gate_proj"] = (WIDTH, HIDDEN)
        layer[f"mlp.experts.{expert}.up_proj"] = (WIDTH, HIDDEN)
        layer[f"mlp.experts.{expert}.down_proj"] = (HIDDEN, WIDTH)
    shapes |= {f"model.layers.0.{name}": shape for name, shape in layer.items()}
    rng = np.random.default_rng(seed)
    return {f"{name}.weight": rng.standard_normal(shape, "f4") for name, shape in shapes.items()}


def save_checkpoint(folder, tensors=None, *, shards=1, **config):
    shutil.copytree(RECORDED / "tokenizer", folder, dirs_exist_ok=True)
    (folder / "config.json").write_text(json.dumps(CONFIG | config))
    tensors = tensors or qwen_tensors()
    files = (
        [f"model-{i}.safetensors" for i in range(shards)] if shards > 1 else ["model.safetensors"]
    )
    places = {name: files[i % shards] for i, name in enumerate(tensors)}
    for file in files:
        save_file({name: t for name, t in tensors.items() if places[name] == file}, folder / file)
    if shards > 1:
        (folder / "model.safetensors.index.json").write_text(json.dumps({"weight_map": places}))
    return folder


def write_split(folder, stem="m", tensors=(0, 2, 1), value=0):
    """Parts with these numbers of tensors, laid out as llama-gguf-split does it."""
    paths = []
    for number, count in enumerate(tensors):
        metadata = {"general.name": stem} if number == 0 else {}
        metadata["split.no"] = np.uint16(number)
        metadata["split.count"] = np.uint16(len(tensors))
        metadata["split.tensors.count"] = np.int32(sum(tensors))
        first = sum(tensors[:number])
        weights = [
            Weight.from_floats(f"t{index}", np.full((3, 333), value + index))
            for index in range(first, first + count)
        ]
        paths.append(folder / f"{stem}-{number + 1:05}-of-{len(tensors):05}.gguf")
        write_gguf(paths[-1], metadata, weights)
    return paths


def tensor_values(model):
    return {name: float(weight.decode().mean()) for name, weight in model.weights.items()}


def tokenizer_file(**changes):
    """The small tokenizer as a model file. A change to None removes `tokenizer.ggml.<key>`."""
    metadata = tokenizer_metadata(RECORDED / "tokenizer", VOCABULARY)
    for key, value in changes.items():
        metadata[f"tokenizer.{key}" if key == "chat_template" else f"tokenizer.ggml.{key}"] = value
    return ModelFile(Path("tiny"), {k: v for k, v in metadata.items() if v is not None}, {})
