"""transformers in float32, in a Python that has it: CHECKPOINT TEXT COUNT TOKENS LOGITS.npy"""

import sys
from pathlib import Path

import numpy as np
import torch
from transformers import AutoModelForCausalLM, AutoTokenizer


def main(checkpoint: str, text: str, count: str, tokens: str, logits: str) -> None:
    tokenizer = AutoTokenizer.from_pretrained(checkpoint)
    ids = tokenizer.encode(Path(text).read_text(encoding="utf-8"), add_special_tokens=False)
    if len(ids) < int(count):
        sys.exit(f"{text} has only {len(ids)} tokens; lower --count")
    ids = ids[: int(count)]
    model = AutoModelForCausalLM.from_pretrained(checkpoint, dtype=torch.float32)
    with torch.inference_mode():
        np.save(logits, model(torch.tensor([ids])).logits[0].numpy())
    np.array(ids, "<i4").tofile(tokens)


if __name__ == "__main__":
    main(*sys.argv[1:])
