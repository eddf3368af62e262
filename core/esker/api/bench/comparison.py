"""What changed between two reports of the same work."""

from collections.abc import Iterator, Mapping
from typing import Any

from ..figures import part_name
from . import facts
from .report import Phase, Report

NOISE = 0.05
"""The share by which two runs of the same code may differ."""


def slowed_phases(old: Report, new: Report) -> list[str]:
    return [name for name, was, now, _ in _phases(old, new) if _is_slower(now, was)]


def comparison_lines(old: Report, new: Report) -> Iterator[str]:
    was_facts, facts_now = _facts(old), _facts(new)
    for name, now in facts_now.items():
        if (was := was_facts.get(name)) != now:
            yield f"differs  {name}: {str(was)[:100]} then, {now} now"
    for name, was, now, tokens in _phases(old, new):
        verdict = "faster" if _is_slower(was, now) else "within the noise"
        verdict = "SLOWER" if _is_slower(now, was) else verdict
        change = now.tps / was.tps - 1
        yield f"{name:9}{was.tps:.1f} then, {now.tps:.1f} now ({change:+.1%}): {verdict}"
        if _is_slower(now, was):
            yield f"{'':9}{_causes(was, now, tokens)}"


def _phases(old: Report, new: Report) -> list[tuple[str, Phase, Phase, int]]:
    return [
        ("prefill", old.prefill, new.prefill, new.work.prompt),
        ("decode", old.decode, new.decode, new.work.decode),
    ]


def _is_slower(one: Phase, other: Phase) -> bool:
    return max(one.tps_by_round) < (1 - NOISE) * min(other.tps_by_round)


def _causes(was: Phase, now: Phase, tokens: int) -> str:
    """The parts that grew, the most first."""
    growth = sorted(vars(now.seconds - was.seconds).items(), key=lambda part: -part[1])
    parts = [
        f"{part_name(part)} {1e3 * seconds / tokens:+.3g} ms"
        for part, seconds in growth
        if seconds > NOISE * growth[0][1]
    ]
    causes = f"for each token: {', '.join(parts)}"
    if abs(now.hit_rate - was.hit_rate) >= 0.005:
        causes += f"; hits {was.hit_rate:.1%} then, {now.hit_rate:.1%} now"
    return causes


def _facts(report: Report) -> dict[str, Any]:
    """A budget shows in the plan that it gave."""
    sections: dict[str, Mapping[str, Any]] = {
        "machine": report.machine.model_dump(exclude={"bandwidths"}),
        "versions": report.versions,
        "settings": {name: value for name, value in report.settings.items() if name != "vram"},
        "plan": facts.choices(report.stages),
    }
    return {f"{title}.{key}": each[key] for title, each in sections.items() for key in each}
