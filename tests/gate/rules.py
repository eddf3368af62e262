"""What fails the gate, and the baseline that it compares with."""

import csv
from pathlib import Path

from .machine_code import Counts
from .targets import BY_NAME

BASELINE = Path(__file__).with_name("baseline.tsv")
COLUMNS = ("target", "source", "kernel", *Counts._fields)

KNOWN_SPILLS = {
    ("acm-g10", "attention_prompt.c"),
    ("acm-g10", "attention_window.c"),
    ("acm-g10", "delta_rule.c"),
    ("acm-g10", "full_attention.c"),
    ("acm-g10", "index_prompt.c"),
    ("sm_120", "matmul.cu"),
}
"""(target, file). These may spill as much as the baseline says, and no more."""

_PRODUCTS = ("matvec.c", "matvec.cu", "expert_window.c", "matmul.c", "matmul.cu")
_FLOATS = ("f32", "f16", "bf16")


def read_baseline():
    with BASELINE.open(newline="") as file:
        _, *rows = csv.reader(file, delimiter="\t")
    return {tuple(row[:3]): Counts(*map(int, row[3:])) for row in rows}


def write_baseline(counts):
    rows = [COLUMNS, *((*key, *counts[key]) for key in sorted(counts))]
    BASELINE.write_text("".join("\t".join(map(str, row)) + "\n" for row in rows))


def faults(key, now, before):
    """Against itself, a kernel has those faults that no new baseline can excuse."""
    target, source, _ = key
    file, *values = source.split()
    if now.spilled > (before.spilled if (target, file) in KNOWN_SPILLS else 0):
        yield f"spills {now.spilled} bytes"
    if now.doubles:
        yield "uses doubles"
    if 3 * now.instructions >= 4 * before.instructions:
        yield f"grew from {before.instructions} to {now.instructions} instructions"
    if _read_only_share(now) < 2 / 3 * _read_only_share(before):
        yield f"lost read-only loads: {before.read_only_loads} became {now.read_only_loads}"
    needs_dots = BY_NAME[target].has_dot and file in _PRODUCTS and values[0] not in _FLOATS
    if now.dots < max(2 / 3 * before.dots, needs_dots):
        yield f"lost the dot instruction: {before.dots} became {now.dots}"


def complaints(found, baseline):
    lines = list(found.errors)
    for key, now in found.counts.items():
        said = faults(key, now, baseline[key]) if key in baseline else ["is not in the baseline"]
        lines += [f"{' '.join(key)} {fault}" for fault in said]
    return lines


def _read_only_share(counts):
    return counts.read_only_loads / max(counts.read_only_loads + counts.other_loads, 1)
