"""Each architecture, from checkpoint to logits, against what transformers gave."""

from pathlib import Path

import numpy as np
import pytest
from tiny_checkpoints import CONFIGS, TOKENS, VOCABULARY, write_checkpoint

import esker
from esker.formats import convert
from esker.hooks import checkpoint_importers


@pytest.fixture(scope="module", params=CONFIGS)
def model(request, tmp_path_factory):
    folder = tmp_path_factory.mktemp(request.param)
    write_checkpoint(request.param, folder)
    path = folder / f"{request.param}.gguf"
    convert(folder, path, "F32", checkpoint_importers())
    return path


@pytest.mark.parametrize("chunk", [None, 1, 7, 37])
def test_logits_match_transformers(model, chunk):
    recorded = np.loadtxt(Path(__file__).with_name(f"{model.stem}.logits.txt"))
    positions, expected = recorded[:, 0].astype(int), recorded[:, 1:]
    with esker.load(model, backend="cpu") as engine:
        logits = engine.logits(TOKENS, chunk=chunk)
    assert logits.shape == (len(TOKENS), VOCABULARY)
    errors = np.square(logits[positions] - expected).sum(1) / np.square(expected).sum(1)
    assert errors.max() < 1e-4, dict(zip(positions.tolist(), errors.tolist(), strict=True))
