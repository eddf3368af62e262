"""Qwen3's mixture of experts: a pre-norm transformer with a norm on each query and key head."""

from esker import nn
from esker.formats import ModelFile

from .transformer import Block


def build(file: ModelFile) -> nn.Model:
    width = file.integer(".embedding_length")
    head_size = file.integer(".attention.key_length")
    rope = nn.Rope.load(file, head_size, adjacent=False)

    def block(name: str) -> Block:
        return Block(
            nn.RMSNorm.load(file, f"{name}.attn_norm", width),
            nn.Attention.load(file, name, rope, scale=head_size**-0.5, head_norms=True),
            nn.RMSNorm.load(file, f"{name}.ffn_norm", width),
            nn.MixtureOfExperts.load(file, name, file.integer(".expert_feed_forward_length")),
        )

    embedding, output = nn.load_vocabulary(file)
    return nn.Model(
        nn.Embedding(embedding),
        [block(f"blk.{layer}") for layer in range(file.integer(".block_count"))],
        nn.RMSNorm.load(file, "output_norm", width),
        nn.Linear(output),
        file.integer(".context_length"),
    )
