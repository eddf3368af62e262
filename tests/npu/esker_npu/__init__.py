"""A backend that is nothing like a GPU, for tests: a matrix unit with two fixed shapes, in BF16."""

from esker.device import API_VERSION, Backend
from esker.hooks import hookimpl

from .device import Npu


@hookimpl
def esker_backends():
    return [Backend("npu", API_VERSION, lambda: 1, lambda index, options: Npu(), priority=-1)]
