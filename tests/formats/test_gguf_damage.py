import os
import struct
import tracemalloc
from pathlib import Path

import numpy as np
import pytest

from esker.errors import ModelFileError
from esker.formats import ModelFile, read_gguf
from esker.tensor import Weight
from tests.formats.samples import one_line_error


def string(text):
    return struct.pack("<Q", len(text)) + text


def key(name, kind, payload):
    return string(name) + struct.pack("<I", kind) + payload


def array(name, kind, count, payload=b""):
    return key(name, 9, struct.pack("<IQ", kind, count) + payload)


def tensor(name, sizes, kind=0, offset=0):
    return string(name) + struct.pack(f"<I{len(sizes)}QIQ", len(sizes), *sizes, kind, offset)


def file(keys=(), tensors=(), data=256):
    head = b"GGUF" + struct.pack("<IQQ", 3, len(tensors), len(keys)) + b"".join([*keys, *tensors])
    return head + bytes(-len(head) % 32 + data)


BAD_FILES = {
    "is empty": b"",
    "safetensors file": struct.pack("<Q", 80) + b'{"a":{}}',
    "Git LFS pointer": b"version https://git-lfs.github.com/spec/v1\n",
    "web page": b"\xef\xbb\xbf\n<!DOCTYPE html>",
    "GGML format": b"tjgg\3\0\0\0",
    "PyTorch": b"PK\3\4",
    "unfinished download": bytes(100),
    "not a GGUF file": b"\x1b[2J\nhello",
    "big-endian": b"GGUF" + struct.pack(">IQQ", 3, 0, 0),
    "version 9": b"GGUF" + struct.pack("<IQQ", 9, 0, 0),
    "tensor count": b"GGUF" + struct.pack("<IQQ", 3, 2**60, 0),
    "metadata count": b"GGUF" + struct.pack("<IQQ", 3, 0, 2**60),
    "has 164 bytes, and its tensors need 320": file([], [tensor(b"w", [64])], data=100),
    "'w' has the impossible shape [4, 0]": file([], [tensor(b"w", [4, 0])]),
    "'big' has the impossible shape": file([], [tensor(b"big", [2**40, 2**40], kind=999)]),
    "5 dimensions": file([], [tensor(b"w", [1] * 5)]),
    "blocks of 256": file([], [tensor(b"w", [32], kind=12)]),
    "not aligned": file([], [tensor(b"w", [4], offset=4)]),
    "'b' overlaps": file([], [tensor(b"a", [16]), tensor(b"b", [4], offset=32)]),
    "tensor 'w' appears twice": file([], [tensor(b"w", [4]), tensor(b"w", [4], offset=32)]),
    r"key '\x1b\n' appears twice": file([key(b"\x1b\n", 0, b"1")] * 2),
    "'general.alignment' holds '32'": file([key(b"general.alignment", 8, string(b"32"))]),
    "power of two": file([key(b"general.alignment", 4, bytes(4))]),
    "name of key 1 is not valid UTF-8": file([key(b"\xff", 0, b"1")]),
    "'k' is not valid UTF-8": file([key(b"k", 8, string(b"\xff"))]),
    "'text' needs a file of": file([key(b"text", 8, struct.pack("<Q", 2**62))]),
    "'numbers' needs a file of": file([array(b"numbers", 4, 2**62)]),
    "'words' needs a file of": file([array(b"words", 8, 2, b"\xff" * 8)]),
    "array of arrays": file([array(b"k", 9, 1)]),
    "value type 77": file([key(b"k", 77, b"")]),
    "part 2 of 3 is missing": file([key(b"split.count", 2, b"\3\0")]),
}


@pytest.mark.parametrize("cause", BAD_FILES)
def test_a_bad_file_gets_its_cause(tmp_path, cause):
    path = tmp_path / "bad.gguf"
    path.write_bytes(BAD_FILES[cause])
    with one_line_error(str(path), cause, kind=ModelFileError):
        read_gguf(path)


def test_what_is_not_a_file_is_refused(tmp_path):
    os.mkfifo(tmp_path / "pipe")
    for name, cause in (("", "a folder"), ("pipe", "not an ordinary"), ("gone", "No such file")):
        with one_line_error(cause, kind=ModelFileError):
            read_gguf(tmp_path / name)


@pytest.mark.parametrize("entry", [array(b"k", 8, 2**24), key(b"k", 8, struct.pack("<Q", 2**30))])
def test_a_huge_count_that_fits_in_a_huge_file_costs_little(tmp_path, entry):
    path = tmp_path / "huge.gguf"
    path.write_bytes(file([entry]))
    os.truncate(path, 2**31)
    tracemalloc.start()
    try:
        with one_line_error("more than a header can hold"):
            read_gguf(path)
        assert tracemalloc.get_traced_memory()[1] < 2**20
    finally:
        tracemalloc.stop()


def test_strings_of_an_array_are_decoded_when_asked_for(tmp_path):
    path = tmp_path / "lazy.gguf"
    path.write_bytes(file([array(b"words", 8, 2, string(b"fine") + string(b"\xff"))]))
    words = read_gguf(path).texts("words")
    assert (words[-2], words[:1]) == ("fine", ["fine"])
    with one_line_error("'words'", "UTF-8"):
        words[1]


@pytest.mark.parametrize(
    ("kind", "name", "nbytes"), [(43, "F8_E4M3", 256), (35, "TQ2_0", 66), (999, "unknown-999", 0)]
)
def test_other_types_open_but_are_not_handed_out(tmp_path, kind, name, nbytes):
    path = tmp_path / "other.gguf"
    path.write_bytes(file([], [tensor(b"w", [256, 1], kind)]))
    model = read_gguf(path)
    assert model.weights["w"].nbytes == nbytes
    with one_line_error(name, "Q4_K_M"):
        model.weight("w", 1, 256)


def test_getters_check_what_they_give():
    metadata = {"general.architecture": "a", "a.n": 3, "minus": -1, "nan": np.nan, "yes": True}
    weight = Weight.from_floats("w", np.ones((2, 3)))
    model = ModelFile(path=Path("tiny"), metadata=metadata, weights={"w": weight})
    assert (model.integer(".n"), model.number(".n"), model.integer(".m", default=0)) == (3, 3.0, 0)
    assert model.weight("w", 2, 3) is weight
    for getter, arguments, cause in [
        (model.integer, [".m"], "'a.m' is missing"),
        (model.integer, ["minus"], "holds -1"),
        (model.integer, ["yes"], "holds True"),
        (model.number, ["nan"], "finite"),
        (model.text, [".n"], "must be text"),
        (model.texts, ["general.architecture"], "list of strings"),
        (model.integers, [".n"], "list of whole numbers"),
        (model.weight, ["v", 2, 3], "v is missing"),
        (model.weight, ["w", 3, 2], "[2, 3], but the metadata calls for [3, 2]"),
    ]:
        with one_line_error("tiny: ", cause, kind=ModelFileError):
            getter(*arguments)
