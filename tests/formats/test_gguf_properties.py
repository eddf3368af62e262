import math

import gguf
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra import numpy as arrays

from esker.errors import ModelFileError
from esker.formats import read_gguf, write_gguf
from esker.formats.gguf_layout import SCALARS
from esker.formats.gguf_writer import StreamedWeight
from esker.formats.summary import summarize, summary_lines
from esker.tensor import BLOCK_TYPES, Weight
from esker.tensor.blocks import F32

seeded = settings(derandomize=True, database=None, deadline=None, max_examples=60)

dtypes = st.sampled_from(list(SCALARS.values()))
values = st.one_of(
    st.text(),
    st.lists(st.text(), max_size=5),
    dtypes.flatmap(lambda dtype: arrays.from_dtype(dtype).map(dtype.type)),
    arrays.arrays(dtypes, st.integers(0, 5)),
)
metadatas = st.dictionaries(st.text(max_size=10), values, max_size=6)


@st.composite
def weight_lists(draw):
    weights = []
    for name in draw(st.lists(st.text(max_size=12), unique=True, max_size=4)):
        kind = draw(st.sampled_from(BLOCK_TYPES))
        *outer, blocks = draw(st.lists(st.integers(1, 3), min_size=1, max_size=4))
        rng = np.random.default_rng(len(weights))
        data = rng.integers(0, 256, (*outer, blocks * kind.block_bytes), np.uint8)
        weights.append(Weight(name, kind, (*outer, blocks * kind.block_size), data))
    return weights


@pytest.fixture(scope="module")
def path(tmp_path_factory):
    return tmp_path_factory.mktemp("gguf") / "model.gguf"


def assert_holds(path, metadata, weights):
    model, content = read_gguf(path), path.read_bytes()
    assert list(model.metadata) == list(metadata)
    for key, value in metadata.items():
        found = model.metadata[key]
        np.testing.assert_equal(list(found) if isinstance(value, list) else found, value)
    assert list(model.weights) == [weight.name for weight in weights]
    for weight in weights:
        found = model.weights[weight.name]
        assert (found.type, found.shape) == (weight.type, weight.shape)
        assert np.array_equal(found.data, weight.data)
        assert content[found.source.offset :].startswith(weight.data.tobytes())
        assert not found.data.flags.writeable


@seeded
@given(metadatas, weight_lists(), st.sampled_from([8, 32, 4096]))
def test_what_is_written_is_read_back(path, metadata, weights, alignment):
    metadata = metadata | {"general.alignment": alignment}
    write_gguf(path, metadata, weights)
    assert_holds(path, metadata, weights)


@seeded
@given(
    st.text(min_size=1),
    st.lists(st.text(), min_size=1, max_size=4),
    st.lists(st.integers(-(2**31), 2**31 - 1), min_size=1, max_size=4),
    st.integers(0, 2**32 - 1),
    st.floats(width=32),
    weight_lists(),
)
def test_files_are_those_of_the_gguf_package(path, text, texts, numbers, count, real, weights):
    theirs = path.with_name("theirs.gguf")
    writer = gguf.GGUFWriter(theirs, "tiny")
    writer.add_string("text", text)
    writer.add_array("texts", texts)
    writer.add_array("numbers", numbers)
    writer.add_uint32("count", count)
    writer.add_uint64("big", count + 2**63)
    writer.add_float32("real", real)
    writer.add_bool("flag", True)
    for weight in weights:
        kind = gguf.GGMLQuantizationType(weight.type.id)
        writer.add_tensor(weight.name, weight.data, raw_dtype=kind)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    metadata = {"general.architecture": "tiny", "text": text, "texts": texts, "numbers": numbers}
    metadata |= {"count": count, "big": count + 2**63, "real": real, "flag": True}
    assert_holds(theirs, metadata, weights)
    write_gguf(path, metadata, weights)
    assert path.read_bytes() == theirs.read_bytes()


@pytest.fixture(scope="module")
def sound(path):
    metadata = {"general.alignment": 32, "name": "é", "words": ["a", "歪"], "ids": [1, 2], "x": 0.5}
    write_gguf(path, metadata, [Weight.from_floats(name, np.ones((2, 4))) for name in "ab"])
    return path.read_bytes()


def test_every_truncation_is_refused(tmp_path, sound):
    for length in range(len(sound)):
        (tmp_path / "cut.gguf").write_bytes(sound[:length])
        with pytest.raises(ModelFileError):
            read_gguf(tmp_path / "cut.gguf")


patches = st.binary(min_size=1, max_size=2) | st.sampled_from(
    [n.to_bytes(8, "little") for n in (0, 1, 9, 42, 2**31, 2**32, 2**63, 2**64 - 8, 2**64 - 1)]
)


@settings(seeded, max_examples=500)
@given(st.lists(st.tuples(st.integers(0, 280), patches), min_size=1, max_size=3))
def test_a_mutated_file_is_usable_or_refused_in_one_line(path, sound, edits):
    content = bytearray(sound)
    for position, patch in edits:
        content[position : position + len(patch)] = patch
    path.write_bytes(content)
    try:
        model = read_gguf(path)
        lines = list(summary_lines(summarize(model), with_tensors=True))
    except ModelFileError as error:
        assert str(error).startswith(str(path)) and str(error).isprintable()
    else:
        assert all(line.isprintable() for line in lines)
        assert all(w.nbytes == w.type.nbytes(math.prod(w.shape)) for w in model.weights.values())


def test_a_failed_write_leaves_the_old_file_and_nothing_else(tmp_path):
    path = tmp_path / "model.gguf"
    path.write_bytes(b"old")
    with pytest.raises(ValueError, match="do not fill"):
        write_gguf(path, {}, [StreamedWeight("short", F32, (4,), [np.zeros(8, np.uint8)])])
    assert [(each, each.read_bytes()) for each in tmp_path.iterdir()] == [(path, b"old")]
