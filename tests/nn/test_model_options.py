"""The options that change what a model computes, and metadata that no model could have."""

from dataclasses import replace

import numpy as np
import pytest

from esker.api.devices import DeviceChoice, open_device
from esker.device import DeviceOptions, ReferenceDevice
from esker.errors import EskerError, ModelFileError
from esker.hooks.registry import find_architecture
from esker.nn.model import build_model, trace_layers
from esker.nn.options import ModelOptions
from esker.tensor import Weight, ops
from esker_conformance.case import row_errors
from esker_conformance.tiny import read_in_chunks, running, some_tokens, transformer_file
from esker_conformance.tiny_flash import flash_file


def built(file, **options):
    return build_model(find_architecture(file), file, ModelOptions(**options))


def changed(file, changes):
    own = {f"{file.architecture}.{key}": value for key, value in changes.items()}
    return replace(file, metadata={**file.metadata, **own})


def traced(model):
    return trace_layers(model, range(len(model.blocks)))


def logits(model, device=None):
    device = device or ReferenceDevice()
    with running(model, device, device) as pipeline:
        return read_in_chunks(pipeline, 0, some_tokens(0), [0, 60])


def test_a_larger_budget_changes_only_the_positions_past_the_smaller():
    errors = row_errors(logits(built(flash_file(), indexer_budget=64)), logits(built(flash_file())))
    assert errors[:35].max() == 0
    assert errors[35:].min() > 0


@pytest.mark.parametrize("file", [transformer_file, flash_file])
def test_int16_activations_give_what_the_weights_give_as_floats(file):
    floats = {name: Weight.from_floats(name, w.decode()) for name, w in file().weights.items()}
    exact = logits(built(replace(file(), weights=floats)))

    def error(**options):
        with open_device(DeviceChoice("cpu"), DeviceOptions(2)) as cpu:
            return np.median(row_errors(logits(built(file(), **options), cpu), exact))

    assert error(activations="int16") < 1e-7 < 1e-5 < error()


def test_yarn_lengthens_the_context_and_stretches_only_slow_pairs():
    plain, stretched = built(flash_file()), built(flash_file(), yarn=4)
    assert stretched.context == 4 * plain.context
    before, after = (
        next(op for op in traced(model)[0].ops if isinstance(op, ops.Rope))
        for model in (plain, stretched)
    )
    assert (after.turns.decode() / before.turns.decode())[[0, -1]] == pytest.approx([1, 0.25])
    assert after.gain == pytest.approx(1.1386294)


@pytest.mark.parametrize(("kv", "bits"), [("f16", 32), ("q8", 17), ("k8v4", 13)])
def test_a_format_takes_its_bits_for_a_key_and_a_value(kv, bits):
    assert traced(built(transformer_file(), kv=kv))[1].page.nbytes == 3 * 64 * 128 * bits // 8


@pytest.mark.parametrize(
    ("file", "budget", "message"),
    [(transformer_file, 64, "has no indexer"), (flash_file, 30, "a multiple of 4")],
)
def test_a_budget_that_cannot_apply_is_refused(file, budget, message):
    with pytest.raises(EskerError, match=message):
        built(file(), indexer_budget=budget)


@pytest.mark.parametrize("key", [key.split(".", 1)[1] for key in list(flash_file().metadata)[1:]])
@pytest.mark.parametrize("value", [0, 2**32 - 1, "text", np.array([], np.int32)], ids=repr)
def test_any_wrong_key_gives_a_model_or_one_line(key, value):
    try:
        model = built(changed(flash_file(), {key: value}))
    except ModelFileError as error:
        assert str(error).startswith("tiny: ")
        assert "\n" not in str(error)
    else:
        assert traced(model)[0].outputs["logits"].width == 301


def test_a_file_with_rotated_weights_is_refused():
    file = transformer_file()
    with pytest.raises(ModelFileError, match="Hadamard"):
        built(replace(file, metadata={**file.metadata, "prism.hadamard.version": 1}))


def test_attention_that_looks_ahead_is_refused():
    assert built(changed(transformer_file(), {"attention.causal": True})).blocks
    with pytest.raises(ModelFileError, match="looks ahead"):
        built(changed(transformer_file(), {"attention.causal": False}))


def rope_gain(changes, **options):
    program, _ = traced(built(changed(flash_file(), changes), **options))
    return next(op for op in program.ops if isinstance(op, ops.Rope)).gain


def test_a_files_rope_gains_are_honoured_or_refused():
    own = {"rope.scaling.type": "yarn", "rope.scaling.factor": 4.0}
    assert rope_gain({"rope.scaling.attn_factor": 2.0}) == 2
    assert rope_gain(own | {"rope.scaling.yarn_attn_factor": 1.5}) == 1.5
    assert rope_gain(own | {"rope.scaling.yarn_attn_factor": 1.5}, yarn=1) == 1
    with pytest.raises(ModelFileError, match="form of YaRN"):
        rope_gain(own | {"rope.scaling.yarn_truncate": False})
