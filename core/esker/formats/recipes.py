"""Which type each tensor gets. The names mean what they mean in llama.cpp."""

import re
from dataclasses import dataclass

from ..errors import EskerError
from ..tensor import BlockType
from ..tensor.blocks import BF16, F16, F32, Q4_0, Q4_K, Q5_0, Q5_1, Q5_K, Q6_K, Q8_0

DEFAULT_RECIPE = "Q4_K_M"

_SENSITIVE = re.compile(r"blk\.(\d+)\.(attn_v|ffn_down\w*)\.weight")
_EXACT = re.compile(r"ffn_gate_inp|conv1d")
_STEERING = re.compile(r"indexer\.|ssm_alpha|ssm_beta|_inject\.")
_STREAM_MIXING = re.compile(r"[._]hc_|\.ple_|\.nextn\.")
# For rows such as 640 and 160, which are not whole blocks of 256.
_SHORT_BLOCKS = {Q4_K: Q5_0, Q5_K: Q5_1}


@dataclass(frozen=True)
class Recipe:
    """`sensitive` is for the value and down projections of about half of the layers."""

    name: str
    file_type: int
    usual: BlockType
    sensitive: BlockType
    output: BlockType

    def type_of(self, name: str, shape: tuple[int, ...], layers: int, is_output: bool) -> BlockType:
        # Norms and convolutions are tiny, and a rounded router picks other experts.
        if len(shape) == 1 or _EXACT.search(name):
            return F32
        wanted = self.output if is_output else self._wanted(name, layers)
        choices = (wanted, _SHORT_BLOCKS.get(wanted, Q8_0), F16)
        return next(each for each in choices if shape[-1] % each.block_size == 0)

    def _wanted(self, name: str, layers: int) -> BlockType:
        if not self.usual.quantized:
            return self.usual
        # Small matrices whose errors reach every stream keep more bits, as in the published builds.
        if _STEERING.search(name):
            return BF16
        if _STREAM_MIXING.search(name):
            return Q8_0
        match = _SENSITIVE.fullmatch(name)
        return self.sensitive if match and _gets_more_bits(int(match[1]), layers) else self.usual


def _gets_more_bits(layer: int, layers: int) -> bool:
    """The first and last eighth, and every third layer between."""
    return not layers // 8 <= layer < 7 * layers // 8 or (layer - layers // 8) % 3 == 2


RECIPES = (
    Recipe("Q4_K_M", 15, Q4_K, Q6_K, Q6_K),
    Recipe("Q5_K_M", 17, Q5_K, Q6_K, Q6_K),
    Recipe("Q6_K", 18, Q6_K, Q6_K, Q6_K),
    Recipe("Q8_0", 7, Q8_0, Q8_0, Q8_0),
    Recipe("Q4_0", 2, Q4_0, Q4_0, Q6_K),
    Recipe("F16", 1, F16, F16, F16),
    Recipe("BF16", 32, BF16, BF16, BF16),
    Recipe("F32", 0, F32, F32, F32),
)


def find_recipe(name: str) -> Recipe:
    for recipe in RECIPES:
        if recipe.name == name.upper():
            return recipe
    raise EskerError(
        f"esker cannot convert to {name!r}. Choose from {', '.join(each.name for each in RECIPES)}."
    )
