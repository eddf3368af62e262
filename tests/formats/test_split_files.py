import numpy as np
import pytest

from esker.formats import read_gguf, resolve_model, write_gguf
from esker.formats.summary import summarize
from tests.formats.samples import one_line_error, tensor_values, write_split

WHOLE = {"t0": 0, "t1": 1, "t2": 2}


def renamed(paths, *names):
    return [path.rename(path.with_name(name)) for path, name in zip(paths, names, strict=True)]


def in_folder(name):
    return read_gguf(resolve_model(str(name), []))


@pytest.mark.parametrize("given", range(3))
def test_any_part_opens_the_whole_model(tmp_path, given):
    paths = write_split(tmp_path)
    write_split(tmp_path, "other", value=10)
    model = read_gguf(paths[given])
    assert (model.path, model.text("general.name")) == (paths[0], "m")
    assert tensor_values(model) == WHOLE
    for weight in model.weights.values():
        stored = weight.source.path.read_bytes()[weight.source.offset :][: weight.nbytes]
        assert stored == weight.data.tobytes()
    assert summarize(model)["bytes"] == sum(path.stat().st_size for path in paths)


@pytest.mark.parametrize(
    "names",
    [
        ("head.gguf", "weights.gguf", "a table.gguf"),
        ("sha256-9f", "sha256-1c", "sha256-e0"),
        ("m.gguf", "m-00002-of-00003.gguf", "m-00003-of-00003.gguf"),
        ("m-00001-of-00003.gguf", "m-00002-of-00003 (1).gguf", "m-00003-of-00003.gguf"),
    ],
)
def test_renamed_parts_are_found_by_their_headers(tmp_path, names):
    paths = renamed(write_split(tmp_path), *names)
    (tmp_path / "notes.txt").write_text("not a model")
    write_split(tmp_path, "other", tensors=(1, 1, 5))
    assert [tensor_values(read_gguf(path)) for path in paths] == [WHOLE] * 3


def test_two_renamed_builds_are_told_apart_or_refused(tmp_path):
    ours = renamed(write_split(tmp_path), *(f"Q4_0.{n}.gguf" for n in "123"))
    others = renamed(write_split(tmp_path, value=10), *(f"Q8_0.{n}.gguf" for n in "123"))
    assert tensor_values(read_gguf(ours[1])) == WHOLE
    assert tensor_values(read_gguf(others[0]))["t2"] == 12
    with one_line_error("both 'Q4_0.2.gguf' and 'Q8_0.2.gguf'", "folder of its own"):
        read_gguf(ours[0].rename(tmp_path / "mine.gguf"))


def test_a_link_to_one_part_finds_the_others(tmp_path):
    (tmp_path / "model.gguf").symlink_to(write_split(tmp_path / "far")[0])
    assert tensor_values(read_gguf(tmp_path / "model.gguf")) == WHOLE


@pytest.mark.parametrize("missing", range(3))
def test_a_missing_part_is_named_and_not_taken_from_another_build(tmp_path, missing):
    paths = write_split(tmp_path, "m-Q4_0")
    write_split(tmp_path, "m-Q8_0")
    paths[missing].unlink()
    for name in (paths[missing - 1], f"{tmp_path}:Q4_0"):
        with one_line_error(paths[missing].name, "is missing"):
            in_folder(name)


@pytest.mark.parametrize("names", [None, ("a.gguf", "b.gguf")])
def test_a_part_that_is_cut_short_is_refused_with_both_sizes(tmp_path, names):
    paths = write_split(tmp_path, tensors=(1, 1))
    first, second = renamed(paths, *names) if names else paths
    weight = read_gguf(first).weights["t1"]
    needed = weight.source.offset + weight.nbytes
    cut = second.read_bytes()[:-1024]
    second.unlink()
    second.write_bytes(cut)
    with one_line_error(str(second), f"{len(cut):,} bytes", f"{needed:,}"):
        read_gguf(first)


@pytest.mark.parametrize("tensors", [(0, 2, 1), (1, 1)])
def test_parts_joined_with_cat_are_refused_with_advice(tmp_path, tensors):
    joined = b"".join(path.read_bytes() for path in write_split(tmp_path, tensors=tensors))
    (tmp_path / "joined.gguf").write_bytes(joined)
    with one_line_error("joined with cat", "original parts"):
        read_gguf(tmp_path / "joined.gguf")


def test_a_piece_of_a_cut_up_file_is_refused_with_advice(tmp_path):
    (tmp_path / "m.Q8_0.gguf.part1of2").write_bytes(b"GGUF")
    with one_line_error("Join the pieces"):
        in_folder(tmp_path)


@pytest.mark.parametrize(
    ("tensors", "taken", "cause"),
    [
        ((0, 2, 1), 1, "not part 3 of the same model"),
        ((0, 2, 2), 2, "not part 3 of the same model"),
        ((1, 0, 2), 2, "not part 3 of the same model"),
        ((1, 2, 0), 2, "hold 2 tensors, but split.tensors.count is 3"),
    ],
)
def test_a_part_of_something_else_is_refused(tmp_path, tensors, taken, cause):
    paths = write_split(tmp_path)
    write_split(tmp_path / "other", tensors=tensors)[taken].replace(paths[2])
    with one_line_error(cause):
        read_gguf(paths[0])


def test_a_part_beyond_the_count_is_refused(tmp_path):
    write_gguf(tmp_path / "m.gguf", {"split.no": np.uint16(2), "split.count": np.uint16(2)}, [])
    with one_line_error("split.no is 2"):
        read_gguf(tmp_path / "m.gguf")


def test_a_folder_gives_its_only_model_or_the_build_that_is_named(tmp_path):
    renamed(write_split(tmp_path), "c.gguf", "b.gguf", "a.gguf")
    (tmp_path / "config.json").write_text("{}")
    for companion in ("mmproj-F16.gguf", "mtp-m-Q8_0.gguf"):
        write_gguf(tmp_path / companion, {}, [])
    assert tensor_values(in_folder(tmp_path)) == WHOLE
    write_split(tmp_path / "Q8_0", value=10)
    assert tensor_values(in_folder(f"{tmp_path}:q8_0"))["t0"] == 10
    with one_line_error("Put one of these after a colon: Q8_0, c."):
        in_folder(tmp_path)
