"""Granite's mixture of experts: a pre-norm transformer with four scalars of its own."""

from esker import nn
from esker.formats import ModelFile

from .transformer import Block


def build(file: ModelFile) -> nn.Model:
    if not file.flag(".rope.scaling.finetuned", True):  # Granite's switch for rope
        raise file.error("Granite without rope is not supported. Use a Granite 3 model.")
    width = file.integer(".embedding_length")
    head_size = width // max(1, file.integer(".attention.head_count"))
    rope = nn.Rope.load(file, head_size, adjacent=True)

    def scale(key: str, default: float) -> float:
        return file.number(key, 0.0) or default  # in GGUF, zero means unset

    def block(name: str) -> Block:
        return Block(
            nn.RMSNorm.load(file, f"{name}.attn_norm", width),
            nn.Attention.load(file, name, rope, scale=scale(".attention.scale", head_size**-0.5)),
            nn.RMSNorm.load(file, f"{name}.ffn_norm", width),
            nn.MixtureOfExperts.load(file, name, file.integer(".feed_forward_length")),
            scale(".residual_scale", 1.0),
        )

    embedding, output = nn.load_vocabulary(file)
    return nn.Model(
        nn.Embedding(embedding, scale(".embedding_scale", 1.0)),
        [block(f"blk.{layer}") for layer in range(file.integer(".block_count"))],
        nn.RMSNorm.load(file, "output_norm", width),
        nn.Linear(output, 1 / scale(".logit_scale", 1.0)),
        file.integer(".context_length"),
    )
