"""The built-in cache policies."""

from esker.experts import CachePolicySpec
from esker.hooks import hookimpl

from .frequency import DecayedFrequency


@hookimpl
def esker_cache_policies() -> list[CachePolicySpec]:
    return [CachePolicySpec("frequency", DecayedFrequency)]
