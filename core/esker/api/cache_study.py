"""What `esker cache-sim` reports."""

from collections.abc import Sequence
from dataclasses import asdict
from typing import Any

from ..experts import CachePolicySpec
from ..experts.costs import MissCosts
from ..experts.oracle import oracle_hits
from ..experts.simulation import replay, slots_for
from ..experts.trace import RoutingTrace


def compare_policies(
    trace: RoutingTrace,
    policies: Sequence[CachePolicySpec],
    percents: Sequence[float],
    kept: float,
    copies_per_step: int,
) -> dict[str, Any]:
    """`kept` is the share of misses that the link would pull in the time the CPU runs the rest."""
    costs, routings = MissCosts(pull=1 - kept, cpu=kept), trace.routes.size
    caches = []
    for percent in percents:
        slots = slots_for(trace, percent / 100)
        replays = {p.name: replay(trace, p.create, slots, costs, copies_per_step) for p in policies}
        best = oracle_hits(trace, slots)
        caches.append(
            {
                "percent": percent,
                "slots": len(slots),
                "bytes": int(slots.sum()),
                "policies": {
                    name: {"hit_rate": counts.hit / routings, **asdict(counts)}
                    for name, counts in replays.items()
                },
                "oracle": {"hit_rate": best / routings, "hit": best},
            }
        )
    return {
        "tokens": len(trace.routes),
        "routings": routings,
        "experts": int(trace.experts.sum()),
        "kept": kept,
        "copies_per_step": copies_per_step,
        "caches": caches,
    }
