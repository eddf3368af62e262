import subprocess
import sys

import pytest
from filelock import FileLock

from esker.formats import DEFAULT_MODEL, disk, read_gguf, resolve_model, write_gguf
from esker.formats.published import PublishedBuilds
from tests.formats.samples import IMPORTERS, one_line_error, qwen_tensors, save_checkpoint

pytestmark = pytest.mark.usefixtures("hub")

RESOLVE = """
import sys
from esker.formats import resolve_model
from esker_models.qwen3moe_checkpoint import QWEN3MOE_IMPORTER
print(resolve_model(sys.argv[1], [QWEN3MOE_IMPORTER], lambda label, *_: print(label)))
print({"numba", "huggingface_hub", "gguf", "rich", "safetensors"} & set(sys.modules))
"""


def resolve(name, *progress):
    return resolve_model(name, IMPORTERS, *progress)


def publish(hub, *files):
    for file in files:
        write_gguf(hub.root / "org/builds" / file, {"general.name": file}, [])


def start(name):
    return subprocess.Popen(
        [sys.executable, "-c", RESOLVE, name], stdout=subprocess.PIPE, text=True
    )


def test_a_file_is_itself_even_with_a_colon(tmp_path):
    write_gguf(tmp_path / "a:b.gguf", {}, [])
    assert resolve(str(tmp_path / "a:b.gguf")) == tmp_path / "a:b.gguf"


def test_a_folder_is_converted_once_and_again_when_it_changes(tmp_path):
    folder = save_checkpoint(tmp_path / "tiny")
    first = resolve(f"{folder}:F32")
    assert first.is_relative_to(tmp_path / "home")
    assert resolve(f"{folder}/:f32", lambda *report: pytest.fail("converted again")) == first
    changed = qwen_tensors(seed=1)
    second = resolve(f"{save_checkpoint(folder, changed)}:F32")
    assert (read_gguf(second).weights["output.weight"].decode() == changed["lm_head.weight"]).all()
    assert not first.exists()


def test_only_the_matching_gguf_is_downloaded_and_then_found_offline(hub):
    publish(hub, "m-Q4_K_M.gguf", "m-BF16.gguf", "half/m-F16.gguf", "mmproj-F16.gguf")
    reports = []
    path = resolve("org/builds:f16", lambda *report: reports.append(report))
    assert read_gguf(path).text("general.name") == "half/m-F16.gguf"
    size = path.stat().st_size
    assert reports == [
        (f"{step} half/m-F16.gguf", size, size) for step in ("Downloading", "Verifying")
    ]
    usual = resolve("org/builds")
    assert hub.downloads == ["m-F16.gguf", "m-Q4_K_M.gguf"]
    hub.stop()
    assert (resolve("org/builds:F16"), resolve("org/builds:Q4_K_M")) == (path, usual)


def test_no_name_means_the_default_model_at_q4_k_m(hub):
    folder = save_checkpoint(hub.root / DEFAULT_MODEL, shards=2)
    (folder / "pytorch_model.bin").write_bytes(b"not wanted")
    assert read_gguf(resolve(None)).weights["token_embd.weight"].type.name == "Q4_K"
    assert "pytorch_model.bin" not in hub.downloads
    hub.stop()
    other = read_gguf(resolve(f"{DEFAULT_MODEL}:F16"))
    assert other.weights["token_embd.weight"].type.name == "F16"


def test_two_processes_share_one_conversion_and_a_third_starts_light(hub):
    save_checkpoint(hub.root / "org/tiny")
    outputs = [p.communicate(timeout=120)[0] for p in [start("org/tiny:F16") for _ in range(2)]]
    assert sum("Converting" in output for output in outputs) == 1
    assert hub.downloads.count("model.safetensors") == 1
    [path] = {output.splitlines()[-2] for output in outputs}
    assert read_gguf(path).architecture == "qwen3moe"
    hub.stop()
    assert start("org/tiny:F16").communicate(timeout=120)[0].splitlines() == [path, "set()"]


def test_waiting_for_another_process_is_bounded_and_its_litter_is_cleared(tmp_path, monkeypatch):
    folder = save_checkpoint(tmp_path / "tiny")
    home = resolve(f"{folder}:F32").parent
    (home / ".partial-killed").mkdir()
    monkeypatch.setattr(disk, "_WAIT_SECONDS", 0.05)
    with FileLock(home / ".lock"), one_line_error("Another process"):
        resolve(f"{folder}:F16")
    assert (home / ".partial-killed").exists()
    resolve(f"{folder}:F16")
    assert not (home / ".partial-killed").exists()


def test_an_unknown_model_is_refused_before_its_weights_come(hub):
    save_checkpoint(hub.root / "org/dense", model_type="llama")
    with one_line_error("'llama'"):
        resolve("org/dense")
    assert hub.downloads == ["config.json"]


def test_an_unknown_tokenizer_is_refused_before_the_weights_come(hub):
    path = save_checkpoint(hub.root / "org/odd") / "tokenizer.json"
    path.write_bytes(path.read_bytes().replace(b"NFC", b"NFKC"))
    with one_line_error("how it splits"):
        resolve("org/odd")
    assert "model.safetensors" not in hub.downloads


def test_rotated_weights_are_refused_before_they_come(hub):
    (save_checkpoint(hub.root / "org/rotated") / "hadamard_packing.json").write_text("{}")
    with one_line_error("Hadamard"):
        resolve("org/rotated")
    assert "model.safetensors" not in hub.downloads


def test_a_damaged_download_is_not_kept(hub):
    publish(hub, "m.gguf")
    (hub.root / "org/builds/m.gguf").write_text("<html>")
    with one_line_error("web page"):
        resolve("org/builds")
    publish(hub, "m.gguf")
    assert read_gguf(resolve("org/builds")).text("general.name") == "m.gguf"


@pytest.mark.parametrize(
    ("name", "cause"),
    [
        ("", "no file or folder"),
        ("granite", "no file or folder"),
        ("models/granite.gguf", "no file or folder"),
        ("../up", "no file or folder"),
        ("~nobody-at-all/m", "no file or folder"),
        ("org/absent", "neither a path here nor a repository"),
        ("org/builds:Q9", "no 'Q9' build. Put one of these after a colon: Q6_K, Q8_0"),
        ("org/builds:Q6_K", "lacks the part 'm-Q6_K-00002-of-00003.gguf'"),
        ("org/tiny:IQ2_S", "cannot convert to 'IQ2_S'"),
        ("org/empty", "neither GGUF files nor"),
    ],
)
def test_a_wrong_name_gets_one_line_and_leaves_nothing(hub, tmp_path, name, cause):
    publish(hub, "m-Q8_0.gguf", "m-Q6_K-00001-of-00003.gguf", "m-Q6_K-00003-of-00003.gguf")
    save_checkpoint(hub.root / "org/tiny")
    (hub.root / "org/empty").mkdir()
    with one_line_error(cause):
        resolve(name)
    assert not (tmp_path / "home").exists()


@pytest.mark.parametrize(
    ("refusal", "cause"),
    [((403, "GatedRepo"), "gated"), ((503, ""), "HTTP 503"), (None, "Check the network")],
)
def test_a_hub_that_does_not_serve_gets_one_line(hub, refusal, cause):
    hub.refusal = refusal
    if not refusal:
        hub.stop()
    with one_line_error(cause):
        resolve("org/any")


def test_builds_are_told_apart_by_their_names():
    files = ["a-Q4_K_XL.gguf", "a-UD-Q4_K_XL.gguf", "a.q8_0.gguf", "b.Q8_0.gguf", "../c-Q6_K.gguf"]
    builds = PublishedBuilds("org/repo", files)
    wanted = ["Q4_K_XL", "ud-q4_k_xl", "a.Q8_0", "b.Q8_0.gguf", "Q6_K", "Q4_K", ""]
    assert [builds.find(quant) for quant in wanted] == [*files[:4], None, None, None]
    with one_line_error("a.q8_0, b.Q8_0"):
        builds.find("Q8_0")
