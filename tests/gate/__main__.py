"""Prints what the kernels are made of on each card, and what fails the gate."""

import argparse
import re
import sys

from .rules import COLUMNS, complaints, read_baseline, write_baseline
from .survey import survey
from .targets import BY_NAME, all_sources, gated_sources, label

parser = argparse.ArgumentParser("python -m tests.gate", description=__doc__)
parser.add_argument("--target", action="append", choices=BY_NAME, help="only this card")
parser.add_argument("--only", default="", metavar="REGEX", help="only sources like 'matvec.c q4_k'")
parser.add_argument("--jobs", type=int, help="compilers at once")
mode = parser.add_mutually_exclusive_group()
mode.add_argument("--record", action="store_true", help="make these counts the baseline")
mode.add_argument("--all", action="store_true", help="every source on every card; no baseline")
options = parser.parse_args()

names = options.target or list(BY_NAME)
sources_for = all_sources if options.all else gated_sources
work = {
    BY_NAME[name]: [s for s in sources_for(BY_NAME[name]) if re.search(options.only, label(s))]
    for name in names
}
if not any(work.values()):
    parser.error(f"no source matches {options.only}")
found = survey(work, options.jobs)

ROW = "{:8} {:32} {:18}" + " {:>12}" * 4 + " {:>15} {:>11}"
print(ROW.format(*COLUMNS))
for key, counts in found.counts.items():
    print(ROW.format(*key, *counts))

if options.record and found.errors:
    sys.exit("\n".join([*found.errors, "Nothing was recorded."]))
if options.record:
    others = {
        key: counts
        for key, counts in read_baseline().items()
        if key[0] not in names or not re.search(options.only, key[1])
    }
    write_baseline(others | found.counts)
sys.exit("\n".join(complaints(found, found.counts if options.all else read_baseline())) or 0)
