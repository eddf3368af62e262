"""Has transformers save each tiny Qwen model, alone and in its multimodal wrapper, with its logits.

python -m tests.models.save_checkpoints FOLDER
"""

import sys
from pathlib import Path

import numpy as np
import transformers

from tests.models import tiny_hybrids
from tests.models.record_logits import load, logits_of
from tests.models.tiny_checkpoints import HIDDEN, recorded_tokens

VISION = {"depth": 1, "hidden_size": 32, "intermediate_size": 32, "num_heads": 2, "patch_size": 2}


def wrapped(model):
    config = transformers.AutoConfig.for_model(
        model.config.model_type.removesuffix("_text"),
        text_config=model.config.to_dict(),
        vision_config=VISION | {"out_hidden_size": HIDDEN},
    )
    wrapper = transformers.AutoModelForImageTextToText.from_config(config)
    wrapper.model.language_model.load_state_dict(model.model.state_dict())
    wrapper.lm_head.load_state_dict(model.lm_head.state_dict())
    return wrapper.eval()


def save(model, architecture, folder):
    model.save_pretrained(folder, max_shard_size="1MB")
    np.save(folder / "logits.npy", logits_of(model, recorded_tokens(architecture)))


if __name__ == "__main__":
    for name in ("qwen3moe", *tiny_hybrids.CONFIGS, "qwen4exp-yarn"):
        text_model = load(name)
        save(text_model, name, Path(sys.argv[1], name, "text"))
        if name in tiny_hybrids.CONFIGS:
            save(wrapped(text_model), name, Path(sys.argv[1], name, "multimodal"))
