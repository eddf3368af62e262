"""The published builds, from their headers alone."""

from functools import cache

from esker.formats.synthetic import find_build, header_of
from esker.hooks.registry import find_architecture
from esker.nn.model import build_model


@cache
def header_only(name):
    file = header_of(find_build(name))
    return build_model(find_architecture(file), file)
