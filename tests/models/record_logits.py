"""Records transformers' logits for the tiny checkpoints. Run it with a Python that has torch:

python tests/models/record_logits.py
"""

import tempfile
from pathlib import Path

import numpy as np
import torch
import transformers
from tiny_checkpoints import CONFIGS, TOKENS, write_checkpoint

POSITIONS = [0, 1, 2, 15, 16, 31, 32, 33, 63, 64, 77, 99]


def record(architecture):
    with tempfile.TemporaryDirectory() as folder:
        write_checkpoint(architecture, Path(folder))
        model, loading = transformers.AutoModelForCausalLM.from_pretrained(
            folder, dtype=torch.float32, output_loading_info=True
        )
        assert not any(loading.values()), loading
        with torch.inference_mode():
            logits = model(torch.tensor([TOKENS])).logits[0].numpy()
    np.savetxt(
        Path(__file__).with_name(f"{architecture}.logits.txt"),
        np.column_stack([POSITIONS, logits[POSITIONS]]),
        fmt="%.6g",
        header=f"A position, then its logits: transformers {transformers.__version__}, float32. "
        "Made by record_logits.py.",
    )


if __name__ == "__main__":
    for name in CONFIGS:
        record(name)
