"""The built-in cache policies."""

from esker.experts import CachePolicySpec
from esker.hooks import hookimpl

from .fixed import FixedProfile
from .frequency import DecayedFrequency
from .recency import LeastRecentlyUsed


@hookimpl
def esker_cache_policies() -> list[CachePolicySpec]:
    return [
        CachePolicySpec("frequency", DecayedFrequency),
        CachePolicySpec("lru", LeastRecentlyUsed),
        CachePolicySpec("fixed", FixedProfile),
    ]
