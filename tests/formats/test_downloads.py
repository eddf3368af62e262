"""`esker pull` of GGUF files, from a stand-in for the hub."""

import shutil

import pytest
from huggingface_hub import constants

from esker.formats import download, read_gguf, resolve_model, write_gguf
from tests.formats.samples import (
    IMPORTERS,
    one_line_error,
    save_checkpoint,
    tensor_values,
    write_split,
)

WHOLE = {"t0": 0, "t1": 1, "t2": 2}
BUILD = "org/builds:Q2_0"


@pytest.fixture(autouse=True)
def parts(hub, monkeypatch):
    monkeypatch.setattr(download, "_PAUSE_SECONDS", 0)
    return write_split(hub.root / "org/builds/Q2_0", "m-Q2_0")


def pull(name=BUILD):
    return read_gguf(resolve_model(name, IMPORTERS))


def break_off(hub, file, after):
    """No byte of the file past `after` is ever sent."""
    hub.tamper = lambda name, start, body: body[: max(0, after - start)] if name == file else body


def mend(hub):
    hub.tamper = lambda name, start, body: body
    del hub.downloads[:], hub.starts[:]


def with_free_disk(monkeypatch, nbytes):
    usage = shutil.disk_usage(".")._replace(free=nbytes)
    monkeypatch.setattr(shutil, "disk_usage", lambda path: usage)


def test_every_part_comes_and_nothing_else(hub, parts):
    repository = hub.root / "org/builds"
    write_split(repository / "UD-Q2_0", "m-UD-Q2_0", value=10)
    for companion in ("mmproj-Q2_0.gguf", "Q2_0/mtp-m-Q2_0.gguf", "MTP/m-Q2_0.gguf"):
        write_gguf(repository / companion, {}, [])
    assert tensor_values(pull()) == WHOLE
    assert hub.downloads == [part.name for part in parts]
    hub.stop()
    assert tensor_values(pull()) == WHOLE


def test_a_token_goes_to_the_hub_and_not_to_where_it_redirects(hub, monkeypatch):
    monkeypatch.setattr(constants, "HF_HUB_DISABLE_IMPLICIT_TOKEN", False)
    monkeypatch.setenv("HF_TOKEN", "made-up")
    pull()
    assert hub.authorised == {("GET", "api"), ("HEAD", "resolve"), ("GET", "resolve")}


def test_builds_that_only_their_folders_tell_apart(hub):
    write_split(hub.root / "org/builds/IQ3_S", "model", value=10)
    write_split(hub.root / "org/builds/IQ3_XXS", "model", value=20)
    names = ["IQ3_S", "iq3_xxs", "IQ3_S/model-00002-of-00003.gguf", "IQ3_S"]
    assert [tensor_values(pull(f"org/builds:{name}"))["t0"] for name in names] == [10, 20, 10, 10]


def test_a_file_published_in_pieces_is_joined(hub, tmp_path):
    write_gguf(tmp_path / "whole.gguf", {"general.name": "x" * 500}, [])
    content = (tmp_path / "whole.gguf").read_bytes()
    for number, piece in enumerate((content[:100], content[100:]), 1):
        (hub.root / f"org/builds/m.Q8_0.gguf.part{number}of2").write_bytes(piece)
    break_off(hub, "m.Q8_0.gguf.part2of2", after=50)
    with one_line_error("Check the network"):
        pull("org/builds:Q8_0")
    mend(hub)
    assert pull("org/builds:Q8_0").path.read_bytes() == content
    assert hub.starts == [50]


def test_a_full_disk_is_noticed_before_any_part_comes(hub, parts, monkeypatch):
    with_free_disk(monkeypatch, sum(part.stat().st_size for part in parts) - 1)
    with one_line_error("GB free"):
        pull()
    assert hub.downloads == []


@pytest.mark.parametrize("takes_ranges", [True, False])
def test_a_later_run_resumes_and_needs_room_only_for_the_rest(
    hub, parts, monkeypatch, takes_ranges
):
    hub.takes_ranges = takes_ranges
    break_off(hub, parts[1].name, after=5000)
    with one_line_error("Check the network"):
        pull()
    assert hub.downloads.count(parts[1].name) == 5
    mend(hub)
    with_free_disk(monkeypatch, sum(part.stat().st_size for part in parts[1:]) - 5000)
    assert tensor_values(pull()) == WHOLE
    assert hub.downloads == [part.name for part in parts[1:]]
    assert hub.starts == [5000 * takes_ranges, 0]


def test_a_connection_that_keeps_breaking_still_gets_there(hub, monkeypatch):
    monkeypatch.setattr(download, "_REQUEST_BYTES", 3000)
    hub.tamper = lambda name, start, body: body[:1000]
    assert tensor_values(pull()) == WHOLE


def test_a_part_with_a_wrong_byte_is_refused_and_fetched_again_alone(hub, parts):
    flipped = lambda body: body[:-100] + b"?" + body[-99:]  # noqa: E731
    hub.tamper = lambda name, start, body: flipped(body) if name == parts[2].name else body
    with one_line_error(parts[2].name, "hash"):
        pull()
    mend(hub)
    assert tensor_values(pull()) == WHOLE
    assert hub.downloads == [parts[2].name]


def test_what_was_begun_of_an_older_revision_is_dropped(hub, parts, tmp_path):
    break_off(hub, parts[2].name, after=1000)
    with one_line_error("Check the network"):
        pull()
    mend(hub)
    write_split(parts[0].parent, "m-Q2_0", value=10)
    assert tensor_values(pull()) == {"t0": 10, "t1": 11, "t2": 12}
    assert not list((tmp_path / "home").rglob("*.partial"))


def test_a_deleted_part_is_fetched_again(hub, parts):
    pull().later_parts[0].unlink()
    mend(hub)
    assert tensor_values(pull()) == WHOLE
    assert hub.downloads == [parts[1].name]


def test_a_damaged_checkpoint_is_not_left_in_the_cache(hub):
    save_checkpoint(hub.root / "org/tiny")
    hub.tamper = lambda name, start, body: body[:-1] + b"?" if "safetensors" in name else body
    with one_line_error("model.safetensors", "hash"):
        pull("org/tiny:F32")
    mend(hub)
    assert pull("org/tiny:F32").architecture == "qwen3moe"
    assert hub.downloads == ["model.safetensors"]
