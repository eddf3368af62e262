"""A device with fixed shapes, BF16 only, two ops and its own address space serves models."""

from contextlib import nullcontext
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

import esker
from esker.device import ReferenceDevice
from esker.tensor import BLOCK_TYPES
from esker_conformance.test_matrices import matmul_case
from esker_conformance.tiny import assert_agree, some_tokens
from tests.api.rig import model_file, save
from tests.cli.shell import esker as command
from tests.npu.esker_npu.device import Npu
from tests.npu.esker_npu.unit import to_bf16
from tests.plugins import installed
from tests.scripts.test_public_names import private_names

PACKAGE = Path(__file__).with_name("esker_npu")
[BF16] = (each for each in BLOCK_TYPES if each.name == "BF16")


@pytest.fixture(autouse=True)
def _npu_installed(tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(PACKAGE.parent)
    with installed(tmp_path, "esker_npu"):
        yield


def test_it_takes_only_public_names():
    sources = [path.read_text() for path in PACKAGE.glob("*.py")]
    assert len(sources) == 4
    assert [name for source in sources for name in private_names(source, PACKAGE.name)] == []


def with_bf16_experts(file):
    experts = {
        name: replace(weight, type=BF16, data=to_bf16(weight.decode()).view(np.uint8))
        for name, weight in file.weights.items()
        if "_exps" in name
    }
    return replace(file, weights={**file.weights, **experts})


@pytest.mark.parametrize(
    ("change", "options", "roads"),
    [
        (lambda file: file, {"chunk": 100}, {"cpu"}),
        (with_bf16_experts, {}, {"hit"}),
        (with_bf16_experts, {"expert_cache": "40%", "reproducible": True}, {"hit", "copied"}),
    ],
    ids=["experts on the CPU", "resident", "cached"],
)
def test_it_serves_a_tiny_model(tmp_path, caplog, change, options, roads):
    path, tokens = save(change(model_file()), tmp_path / "tiny.gguf"), some_tokens(0, 75)
    with esker.load(path, backend="npu", threads=1, **options) as engine:
        logits = engine.logits(tokens)
        reply = engine.complete(tokens, max_tokens=3, temperature=0)
    with esker.load(path, backend="cpu", threads=1) as engine:
        assert_agree(logits, engine.logits(tokens))
    assert reply.tokens[0] == logits[-1].argmax()
    assert {road for road, count in vars(reply.experts).items() if count} == roads
    assert "npu:0 does not run Embed F32, RmsNorm F32" in caplog.text


def test_it_serves_granite(granite, monkeypatch):
    monkeypatch.setenv("ESKER_FIRST_USE_CHECK", "true")
    question = [{"role": "user", "content": "What is the capital of France?"}]
    with esker.load(granite, backend="npu") as engine:
        reply = engine.chat(question, temperature=0, max_tokens=9)
        assert engine._runtime.used[0].device.memory_in_use() > 200 << 20
        assert "MatMul" not in " ".join(engine._runtime.plan.stages[0].fallback.lacking)
    assert "Paris" in reply.text


@pytest.mark.slow
def test_it_passes_conformance_at_its_precision():
    outcome = command("conformance", "--backend", "npu", "--skip", "speed", "--json")
    assert (outcome.status, outcome.report["failed"]) == (0, 0)
    assert outcome.report["passed"] > 20
    assert outcome.report["device"]["precision"] == "bfloat16"


@pytest.mark.parametrize("scale", [1.0, 1.01])
def test_its_precision_hides_no_real_fault(scale):
    """Against the reference with no int8 in it, one part in a hundred shows."""
    case = matmul_case(np.random.default_rng(0), ["Q2_0", "F16"], 32, 1280, [65, 31])
    actual = replace(case, op=replace(case.op, scale=scale)).run(npu := Npu())
    expected = case.run(ReferenceDevice(npu.info.precision))
    with pytest.raises(AssertionError) if scale > 1 else nullcontext():
        case.compare(actual, expected, npu.info.tolerance(case.op))
