"""Version 1, spelt out here so that no change to the writer can move it."""

import io
import json
import zipfile
from dataclasses import replace

import numpy as np

from esker.api.conversations import model_identity
from esker.host.settings import read_settings
from esker.state.conversation_file import read_conversation
from esker.tensor import Weight
from esker_conformance.tiny import transformer_file


def test_a_models_identity_never_changes():
    metadata = {"general.architecture": "toy", "toy.block_count": 2, "toy.rope.freq_base": 1e4}
    weights = {"w": Weight.from_floats("w", np.arange(2048).reshape(2, -1))}
    file = replace(transformer_file(), metadata=metadata, weights=weights)
    assert model_identity(file, read_settings())[:16] == "16cbccdb7b5dbf5a"
    assert model_identity(file, read_settings(kv="q8"))[:16] == "66fc5211003d5d22"


def test_state_from_swapped_routes_is_not_taken_for_exact_state():
    file, margins = transformer_file(), (None, 0.5, 2)
    assert len({model_identity(file, read_settings(route_resident=m)) for m in margins}) == 3


def test_a_file_of_version_1_opens_whole(tmp_path):
    header = {"kind": "esker conversation", "version": 1, "model": "m", "lasting": 2}
    header |= {"checkpoints": [2], "exact_cuts": [2], "parts": {"end": ["kv", "s"], "2": ["s"]}}
    arrays = {"tokens": np.int32([5, 6, 7]), "end/kv": np.uint8([[1, 2]])}
    arrays |= {"end/s": np.uint8([3]), "2/s": np.uint8([4])}
    with zipfile.ZipFile(tmp_path / "old", "w") as file:
        file.writestr("header", json.dumps(header))
        for name, array in arrays.items():
            np.save(data := io.BytesIO(), array)
            file.writestr(f"{name}.npy", data.getvalue())
    read = read_conversation(tmp_path / "old", "m")
    outline, parts = read.outline, {name: part.tolist() for name, part in read.state.parts.items()}
    assert (outline.tokens.tolist(), outline.lasting, outline.exact_cuts) == ([5, 6, 7], 2, (2,))
    assert parts == {"kv": [[1, 2]], "s": [3]} and read.checkpoints[2]["s"].tolist() == [4]
