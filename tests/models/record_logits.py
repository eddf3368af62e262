"""Records transformers' logits for the tiny checkpoints. Run it with a Python that has torch:

python -m tests.models.record_logits
"""

import tempfile
from pathlib import Path
from unittest import mock

import numpy as np
import torch
import transformers

from tests.models.tiny_checkpoints import CONFIGS, RECORDED, VOCABULARY, write_checkpoint
from tests.models.tiny_hybrids import RESET_TOKEN

LENGTH = 150
RESETS = [20, 62, 63, 110]
POSITIONS = [0, 1, 2, 15, 16, 20, 21, 22, 23, 31, 32, 35, 36, 63, 64, 65, 66, 77, 99, 111, 128, 149]
LEAST_MARGIN = 0.01


def load(architecture):
    with tempfile.TemporaryDirectory() as folder:
        write_checkpoint(architecture, Path(folder))
        model, loading = transformers.AutoModelForCausalLM.from_pretrained(
            folder, dtype=torch.float32, output_loading_info=True
        )
    assert not any(loading.values()), loading
    fresh = dict(type(model)(model.config).named_buffers())
    assert all(torch.equal(fresh[name], buffer) for name, buffer in model.named_buffers()), fresh
    return model


def logits_of(model, tokens):
    with torch.inference_mode():
        return model(torch.tensor(tokens, dtype=torch.long)[None]).logits[0].numpy()


def margins(model, tokens):
    """For each position, by what share the closest choice of an expert or a block was won."""
    found, topk = [], torch.topk

    def watched(scores, k, dim=-1):
        ranked = scores.reshape(len(tokens), -1).sort(descending=True).values
        last, next_best = ranked[:, k - 1], ranked[:, k]
        margin = (last - next_best) / last.abs().clamp_min(1e-9)
        found.append(margin.where(next_best.isfinite(), 1))
        return topk(scores, k, dim=dim)

    with mock.patch("torch.topk", watched), mock.patch("torch.Tensor.topk", watched):
        logits_of(model, tokens)
    return torch.stack(found).amin(0).numpy()


def choose_tokens(model):
    """Random tokens without a near tie, which float16 keys could rightly decide either way."""
    random = np.random.RandomState(1)
    tokens = random.randint(VOCABULARY, size=LENGTH)
    tokens[RESETS] = RESET_TOKEN
    for _ in range(10 * LENGTH):
        close = np.flatnonzero(margins(model, tokens) < LEAST_MARGIN)
        if not len(close):
            return tokens
        free = [position for position in range(close[0] + 1) if position not in RESETS]
        tokens[free[-1] if free[-1] == close[0] else free[-2:]] = random.randint(VOCABULARY)
    raise RuntimeError("no tokens without near ties were found")


def record(architecture):
    model = load(architecture)
    tokens = choose_tokens(model)
    np.savetxt(RECORDED / f"{architecture}.tokens.txt", tokens[None], fmt="%d")
    np.savetxt(
        RECORDED / f"{architecture}.logits.txt",
        np.column_stack([POSITIONS, logits_of(model, tokens)[POSITIONS]]),
        fmt="%.5g",
        header=f"A position, then its logits: transformers {transformers.__version__}, float32. "
        "Made by record_logits.py.",
    )


if __name__ == "__main__":
    for name in CONFIGS:
        record(name)
