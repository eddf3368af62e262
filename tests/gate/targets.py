"""The cards, and which sources are built for each."""

import zlib
from dataclasses import dataclass

from esker_simt import Tiling, catalogue


@dataclass(frozen=True)
class Target:
    name: str
    vendor: str
    lanes: int
    has_dot: bool = True


TARGETS = (
    Target("sm_60", "nvidia", 32, has_dot=False),
    *(Target(f"sm_{number}", "nvidia", 32) for number in (61, 70, 75, 86, 120)),
    Target("gfx906", "amd", 64),
    *(Target(f"gfx{number}", "amd", 32) for number in (1012, 1030, 1100, 1151, 1201)),
    Target("acm-g10", "intel", 16),
)
BY_NAME = {target.name: target for target in TARGETS}

_HOT = {
    "matvec.c q2_0 1",
    "matvec.c q4_k 1",
    "matvec.c q4_k 4",
    "matvec.c bf16 1",
    "matvec.cu q4_k 1",
    "matvec.cu q3_k 4",
    "matvec_mix.c bf16 1",
    "expert_window.c q2_0",
    "matmul.c q4_k",
    "matmul.cu q2_0",
    "matmul.cu q4_k",
    "matmul.cu bf16",
    "embed.c iq4_nl",
}
_FOLLOW_FROM_TYPE = {"QUANTIZED", "AHEAD", "WARP_BYTES", "TABLE_BYTES", "DECODING", "TEAMS"}
_STAGED_SHAPE = {"GROUPS": 96, "MATRICES": 3}  # the most threads, and so the fewest registers


def label(source):
    unsaid = {*_FOLLOW_FROM_TYPE, *_STAGED_SHAPE}
    values = (str(value) for name, value in source.defines if name not in unsaid)
    return " ".join([source.path.name, *values])


def all_sources(target):
    """The kit's, and the overrides that this card would use."""
    sources = list(catalogue(target.lanes))
    if target.vendor != "nvidia":
        return sources
    from esker_cuda.matvec import staged_source
    from esker_cuda.overrides import overrides_for, rewrites_for

    architecture = int(target.name.removeprefix("sm_"))
    overrides, rewrites = overrides_for(architecture, {}), rewrites_for(architecture, {}, 1)
    tilings = [
        overrides[s.path.stem](Tiling(s, 64, 256)) for s in sources if s.path.stem in overrides
    ]
    staged = [staged_source(s, *_STAGED_SHAPE.values()) for s in sources if s.path.stem in rewrites]
    return sources + [tiling.source for tiling in tilings if tiling] + list(filter(None, staged))


def gated_sources(target):
    """Every file, with the hot types and its largest head; each type once for each vendor; and
    every other source on one card."""
    sources = all_sources(target)
    hot = [source for source in sources if label(source) in _HOT]
    largest = sorted(sources, key=lambda each: -dict(each.defines).get("HEAD", 0))
    one_of_each_file = {source.file: source for source in reversed(hot + largest)}
    everywhere = {*hot, *one_of_each_file.values()}
    return [source for source in sources if source in everywhere or _dealt_to(source, target)]


def _dealt_to(source, target):
    """By the source's name alone, so that a new source moves no other."""
    if source.path.suffix == ".cu":
        cards = [BY_NAME["sm_86"], BY_NAME["sm_120"]]
    elif source.file == "matvec.c" and dict(source.defines)["ROW_TILE"] == 1:
        cards = [each for each in TARGETS if each.vendor == target.vendor]
    else:
        cards = TARGETS
    return cards[zlib.crc32(label(source).encode()) % len(cards)] == target
