"""How a page holds one layer's keys, and likewise its values.

Codes of [heads, PAGE_TOKENS, head size] come first. Those of 16 bits are float16. Shorter ones are
followed by a float16 scale for each KV_GROUP of them:

    8 bits   scale = largest magnitude / 127   value = scale * code          signed bytes
    4 bits   scale = largest magnitude / 8     value = scale * (code - 7.5)  low nibble first
"""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from .operands import KV_GROUP, PAGE_TOKENS, KVLayout

Array = NDArray[Any]
KEYS, VALUES = 0, 1


def write(layout: KVLayout, page: NDArray[np.uint8], half: int, at: slice, rows: Array) -> None:
    """Stores [heads, tokens, head size] at these places of the page."""
    codes, scales = _arrays(layout, page, half)
    if layout.bits[half] == 16:
        codes[:, at] = rows
        return
    groups = rows.astype(np.float32).reshape(*rows.shape[:2], -1, KV_GROUP)
    steps = np.float32(127 if layout.bits[half] == 8 else 8)
    scales[:, at] = np.abs(groups).max(axis=-1) / steps
    scale = scales[:, at, :, None].astype(np.float32)
    ratios = np.nan_to_num(groups / np.where(scale > 0, scale, np.inf)).reshape(rows.shape)
    if layout.bits[half] == 8:
        codes[:, at] = np.clip(np.rint(ratios), -127, 127)
    else:
        nibbles = np.clip(np.floor(ratios) + 8, 0, 15).astype(np.uint8)
        codes[:, at] = nibbles[..., ::2] | nibbles[..., 1::2] << 4


def read(layout: KVLayout, page: NDArray[np.uint8], half: int) -> NDArray[np.float32]:
    """[heads, PAGE_TOKENS, head size]."""
    codes, scales = _arrays(layout, page, half)
    if layout.bits[half] == 16:
        return codes.astype(np.float32)
    if layout.bits[half] == 4:
        codes = np.stack([codes & 15, codes >> 4], axis=-1) - 7.5
    groups = codes.astype(np.float32).reshape(*scales.shape, KV_GROUP) * scales[..., None]
    return groups.reshape(layout.heads, PAGE_TOKENS, -1)


def _arrays(layout: KVLayout, page: NDArray[np.uint8], half: int) -> tuple[Array, Array]:
    bits, shape = layout.bits[half], (layout.heads, PAGE_TOKENS)
    start = layout.offset + half * layout.half_bytes(layout.bits[KEYS])
    part = page[start : start + layout.half_bytes(bits)]
    codes, scales = np.split(part, [layout.heads * PAGE_TOKENS * layout.head_size * bits // 8])
    dtype = {16: "<f2", 8: "i1", 4: "u1"}[bits]
    groups = len(scales) // (2 * layout.heads * PAGE_TOKENS)
    return codes.view(dtype).reshape(*shape, -1), scales.view("<f2").reshape(*shape, groups)
