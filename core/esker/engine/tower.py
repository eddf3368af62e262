"""A vision tower on a device. Its weights stay there, and each image borrows its own buffers."""

from collections.abc import Mapping
from contextlib import closing
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ..device import Device
from ..device.session import Session
from ..placement.plan import Machine
from ..tensor import WINDOW_ROWS, WORKSPACE, Bindings, Program, aligned, ops
from ..tensor.program import lay_out
from .weights import store_weights


def _as_prompt(program: Program, rows: int) -> Program:
    """Always, since a device may take a window only at its buckets' sizes."""
    return replace(program, rows=max(rows, WINDOW_ROWS + 1))


def tower_bytes(machine: Machine, encoder: Program, merger: Program, tokens: int) -> int:
    """All that a TowerRunner takes, with an image of that many tokens."""
    patches = tokens * merger.inputs["x"].width // encoder.outputs["out"].width
    programs = _as_prompt(encoder, patches), _as_prompt(merger, tokens)
    weights = (aligned(machine.weight_bytes(w)) for each in programs for w in each.weights)
    return sum(weights) + sum(lay_out(each).nbytes + machine.workspace(each) for each in programs)


class TowerRunner:
    def __init__(self, device: Device, encoder: Program, merger: Program) -> None:
        self._device, self._encoder, self._merger = device, encoder, merger
        self._session = Session(device)
        weights = [*encoder.weights, *merger.weights]
        try:
            addresses = store_weights(self._session, weights)
        except BaseException:
            self._session.close()
            raise
        self._weights: dict[Any, int] = dict(zip(weights, addresses, strict=True))

    def run(self, inputs: Mapping[str, NDArray[Any]]) -> NDArray[np.float32]:
        """From the encoder's inputs to a row for each token."""
        encoded, merged = self._encoder.outputs["out"], self._merger.inputs["x"]
        patches = len(next(iter(inputs.values())))
        tokens, out = patches * encoded.width // merged.width, self._merger.outputs["out"]
        with closing(Session(self._device)) as session:
            encoder, addresses = self._sized(self._encoder, patches, session)
            for name, tensor in encoder.inputs.items():
                session.write(addresses[tensor], np.asarray(inputs[name], tensor.dtype))
            self._launch(encoder, addresses, patches, session)
            merger, later = self._sized(self._merger, tokens, session)
            self._launch(merger, later | {merged: addresses[encoded]}, tokens, session)
            return session.read(later[out], np.float32, tokens, out.width)

    def close(self) -> None:
        self._session.close()

    def _sized(
        self, program: Program, rows: int, session: Session
    ) -> tuple[Program, dict[Any, int]]:
        program = _as_prompt(program, rows)
        layout = lay_out(program)
        start = session.allocate(layout.nbytes + self._device.workspace(program))
        tensors = {tensor: start + offset for tensor, offset in layout.offsets.items()}
        return program, {**self._weights, **tensors, WORKSPACE.name: start + layout.nbytes}

    def _launch(
        self, program: Program, addresses: dict[Any, int], rows: int, session: Session
    ) -> None:
        """A layer at a time, so that a large image outlasts neither a wait nor Ctrl-C."""
        for piece in program.cut(lambda _, op: isinstance(op, ops.FullAttention)):
            self._device.compile(piece, Bindings(addresses)).launch(rows, 0)
            session.finish()
