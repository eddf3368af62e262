"""The gate, and that it can fail."""

import pytest

from esker_simt import Source

from .machine_code import Counts
from .rules import KNOWN_SPILLS, complaints, faults, read_baseline
from .survey import Survey, survey
from .targets import BY_NAME, TARGETS, all_sources, gated_sources, label

SOUND = Source.of("expert_window.c", TYPE="q4_k", QUANTIZED=1)

# Each replaces a name of the dialect. The kernel that calls SYNC has `out` and `width`.
PLANTED = {
    "spills": """
#undef SYNC
#define SYNC() { \\
  float held[300]; \\
  UNROLL for (int i = 0; i < 300; i++) held[i] = ((GLOBAL volatile float*)out + TID)[i]; \\
  UNROLL for (int i = 0; i < 300; i++) ((GLOBAL volatile float*)out + TID)[i] = held[299 - i]; }
""",
    "grew": """
#undef SYNC
#define SYNC() UNROLL for (int i = 0; i < 300; i++) out[TID] = FMA(out[TID], out[TID], 1.0f)
""",
    "doubles": """
#undef SYNC
#define SYNC() out[TID] = (float)((double)out[TID] / 1.1 + (double)width)
""",
    "lost read-only loads": """
#undef READ
#define READ(pointer) (*(pointer))
#define read_words(pointer) (*(GLOBAL const Words*)(pointer))
""",
    "lost the dot instruction": """
#define DOT4(a, b, sum) ((a) * (b) + (sum))
""",
}


def test_every_file_is_built_for_every_card_and_every_source_for_some():
    gated = {target: gated_sources(target) for target in TARGETS}
    for target, sources in gated.items():
        assert {each.file for each in sources} == {each.file for each in all_sources(target)}
    everything = {label(source) for target in TARGETS for source in all_sources(target)}
    assert {label(source) for sources in gated.values() for source in sources} == everything
    assert {"matmul.cu q4_k", "attention_prompt.cu 256 16 16"} <= everything

    def types(sources):
        return {dict(source.defines).get("TYPE") for source in sources}

    for vendor in "nvidia", "amd", "intel":
        built = [each for target in TARGETS if target.vendor == vendor for each in gated[target]]
        assert types(built) == types(all_sources(TARGETS[0]))


def test_the_limits_lie_where_the_manual_says():
    key, before = ("sm_61", "matvec.c q4_k 1", "matvec"), Counts(300, 0, 0, 32, 12, 0)
    assert not list(faults(key, before._replace(instructions=399), before))
    assert list(faults(key, before._replace(instructions=400), before))
    dotless = before._replace(dots=0)
    assert list(faults(key, dotless, dotless)), "a new baseline excused it"
    assert not list(faults(("sm_60", *key[1:]), dotless, dotless))
    spilling = before._replace(spilled=4)
    assert list(faults(key, spilling, spilling)), "a new baseline excused it"
    assert "not in the baseline" in complaints(Survey({key: before}), {})[0]


def test_no_excuse_for_a_spill_is_stale():
    spilling = {(key[0], key[1].split()[0]) for key, was in read_baseline().items() if was.spilled}
    assert spilling == KNOWN_SPILLS


@pytest.mark.slow
def test_every_card_passes():
    found = survey({target: gated_sources(target) for target in TARGETS})
    said = complaints(found, read_baseline())
    assert not said, "\n".join([*said, "If this is meant: python -m tests.gate --record"])
    assert found.counts.keys() == read_baseline().keys()


@pytest.mark.slow
@pytest.mark.parametrize("card", ["sm_61", "sm_120", "gfx906", "gfx1100", "acm-g10"])
def test_each_planted_fault_is_named(card, tmp_path):
    target, sources = BY_NAME[card], {}
    for number, (fault, text) in enumerate(PLANTED.items()):
        if not (target.vendor == "intel" and "read-only" in fault):
            path = tmp_path / f"planted{number}.c"
            path.write_text(f'#include "common.h"\n{text}#include "{SOUND.file}"\n')
            sources[fault] = Source(str(path), SOUND.defines)
    found = survey({target: [SOUND, *sources.values()]})

    key = card, label(SOUND), "expert_gate_up"
    assert not list(faults(key, found.counts[key], found.counts[key]))
    for fault, source in sources.items():
        # Arc has no doubles, and its compiler says so.
        said = [error for error in found.errors if label(source) in error]
        if now := found.counts.get((card, label(source), key[2])):
            said = list(faults(key, now, found.counts[key]))
        assert fault.removesuffix("s") in " ".join(said)


@pytest.mark.slow
def test_a_child_that_dies_fails_its_source_and_no_other():
    absent = Source("absent.c")
    found = survey({BY_NAME["gfx906"]: [absent, SOUND]})
    assert [error.partition(":")[0] for error in found.errors] == ["gfx906 absent.c does not build"]
    assert ("gfx906", label(SOUND), "expert_gate_up") in found.counts
