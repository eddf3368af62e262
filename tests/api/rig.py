"""A tiny model that can chat, and a card that computes in host memory and counts what it gives."""

from contextlib import contextmanager
from dataclasses import replace
from functools import cache
from types import SimpleNamespace

import numpy as np

from esker.api import Engine
from esker.api.loading import start_runtime
from esker.device import API_VERSION, Backend, DeviceOptions
from esker.errors import MemoryBudgetError
from esker.formats import write_gguf
from esker.hooks import hookimpl
from esker.hooks.registry import manager
from esker.host.settings import read_settings
from esker_conformance import tiny
from esker_conformance.weights import random_weight
from esker_cpu.device import CpuDevice
from tests.formats.samples import VOCABULARY, tokenizer_file

MIB, GIB = 1 << 20, 1 << 30


class Card(CpuDevice):
    """It has the CPU's kernels, so every placement must give the CPU's very bits."""

    def __init__(self, pin_limit=None, **info):
        super().__init__(0, DeviceOptions(1))
        usual = {"backend": "card", "is_host": False, "free_memory": GIB, "prompt_rows": 128}
        self.info = replace(self.info, **usual | info)
        self.pin_limit = pin_limit
        self.buffers, self.pinned_buffers = set(), set()

    @property
    def allocated(self):
        return sum(buffer.nbytes for buffer in self.buffers)

    @property
    def pinned(self):
        return sum(buffer.nbytes for buffer in self.pinned_buffers)

    def allocate(self, nbytes):
        self.buffers.add(buffer := super().allocate(nbytes))
        return buffer

    def allocate_pinned(self, nbytes):
        if self.pin_limit is not None and self.pinned + nbytes > self.pin_limit:
            raise MemoryBudgetError(f"The driver cannot pin {nbytes} bytes. Lower --ram.")
        self.pinned_buffers.add(buffer := super().allocate(nbytes))
        return buffer

    def free(self, buffer):
        (self.buffers if buffer in self.buffers else self.pinned_buffers).remove(buffer)
        super().free(buffer)


@contextmanager
def plugin(**hooks):
    module = type("Plugin", (), {k: staticmethod(hookimpl(v)) for k, v in hooks.items()})()
    manager().register(module, "stranger")
    try:
        yield
    finally:
        manager().unregister(module)


@contextmanager
def card_backend(**info):
    """Yields a holder, whose `card` is the last that was opened."""
    opened = SimpleNamespace(card=None)

    def open_card(index, options):
        opened.card = Card(**info)
        return opened.card

    with plugin(esker_backends=lambda: [Backend("card", API_VERSION, lambda: 1, open_card)]):
        yield opened


@cache
def _chat_model():
    base, rng = tiny.transformer_file(), np.random.default_rng(2)
    weights = dict(base.weights)
    for name, gain in (("token_embd.weight", tiny.WIDTH**0.5), ("output.weight", 2.0)):
        weights[name] = random_weight(rng, "F32", VOCABULARY, tiny.WIDTH, name=name, gain=gain)
    return replace(base, metadata={**base.metadata, **tokenizer_file().metadata}, weights=weights)


def model_file(metadata=(), weights=()):
    """A change to None removes the entry."""

    def changed(entries, changes):
        return {k: v for k, v in {**entries, **dict(changes)}.items() if v is not None}

    base = _chat_model()
    return replace(
        base, metadata=changed(base.metadata, metadata), weights=changed(base.weights, weights)
    )


def endless_file(**changes):
    """With no tokenizer there is no end token, so a reply runs to its limit."""
    return model_file({"tokenizer.ggml.model": "none"}, **changes)


def save(file, path):
    write_gguf(path, file.metadata, file.weights.values())
    return path


def start(file=None, **options):
    settings = read_settings(**{"backend": "cpu", "threads": 1} | options)
    return start_runtime(file or endless_file(), settings)


def open_engine(file=None, **options):
    return Engine(start(file, **options))
