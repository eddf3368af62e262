"""Finds the installed plugins, built-in ones included, through the `esker` entry point."""

import logging
from functools import cache
from importlib.metadata import entry_points
from typing import TYPE_CHECKING, Any

import pluggy

from ..errors import EskerError, ModelFileError, UnavailableError
from . import specs

if TYPE_CHECKING:
    from ..device import Backend
    from ..experts import CachePolicySpec
    from ..formats import CheckpointImporter, ModelFile
    from ..nn import Architecture

log = logging.getLogger(__name__)


@cache
def manager() -> pluggy.PluginManager:
    plugins = pluggy.PluginManager("esker")
    plugins.add_hookspecs(specs)
    for entry in entry_points(group="esker"):
        try:
            plugins.register(entry.load(), entry.name)
        except Exception as error:  # one broken package must not take the others with it
            log.warning("The plugin %s did not load (%s). Reinstall it.", entry.name, error)
    return plugins


def _by_name(hook: str) -> dict[str, Any]:
    entries = [entry for group in getattr(manager().hook, hook)() for entry in group]
    return {entry.name: entry for entry in sorted(entries, key=lambda entry: entry.name)}


def backends() -> "dict[str, Backend]":
    return _by_name("esker_backends")


def find_backend(name: str) -> "Backend":
    known = backends()
    if name not in known:
        raise UnavailableError(
            f"No backend is called {name!r}. Choose from {', '.join(['auto', *known])},"
            " or install the package that provides it."
        )
    return known[name]


def find_architecture(file: "ModelFile") -> "Architecture":
    known: dict[str, Architecture] = _by_name("esker_architectures")
    if file.architecture not in known:
        raise ModelFileError(
            f"{file.path}: the architecture {file.architecture!r} is unknown."
            f" Use a model of {', '.join(known)}, or install a plugin for this one."
        )
    return known[file.architecture]


def checkpoint_importers() -> "list[CheckpointImporter]":
    return [each.importer for each in _by_name("esker_architectures").values() if each.importer]


def find_cache_policy(name: str) -> "CachePolicySpec":
    known: dict[str, CachePolicySpec] = _by_name("esker_cache_policies")
    if name not in known:
        raise EskerError(f"No cache policy is called {name!r}. Choose from {', '.join(known)}.")
    return known[name]
