"""What a stage gets of this PC: its CPU, a cache policy, and a place for the policy's profile."""

import hashlib
import logging
import os
from contextlib import suppress
from pathlib import Path

from ..engine.belongings import Host
from ..formats import ModelFile
from ..hooks.registry import find_cache_policy
from ..host import storage_root
from ..host.settings import Settings
from ..placement.plan import StagePlan
from .hardware import Hardware

log = logging.getLogger(__name__)


def host_for(hardware: Hardware, file: ModelFile, settings: Settings, plan: StagePlan) -> Host:
    policy = find_cache_policy(settings.cache_policy)
    has_profile = settings.cache_profile and plan.ranks_experts
    profile = _profile_path(file, policy.name, plan.layers) if has_profile else None
    return Host(hardware.cpu, hardware.threads, policy.create, profile, helper=hardware.helper)


def _profile_path(file: ModelFile, policy: str, layers: range) -> Path | None:
    folder = storage_root() / "profiles"
    with suppress(OSError):
        folder.mkdir(parents=True, exist_ok=True)
    if not os.access(folder, os.W_OK):
        log.warning(
            "The cache starts cold without %s. Set ESKER_HOME to a writable folder.", folder
        )
        return None
    nbytes = sum(weight.nbytes for weight in file.weights.values())
    key = repr([file.path.name, nbytes, policy, layers.start, layers.stop])
    return folder / f"{hashlib.sha256(key.encode()).hexdigest()[:24]}.json"
