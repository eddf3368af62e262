"""Synthetic files, and `esker bench --synthetic`."""

import copy
import hashlib
import shutil

import pytest

from esker.formats import read_gguf, synthetic
from esker.formats.synthetic import Cuts, builds, find_build
from esker.host import storage_root
from tests.cli.shell import ON_CPU, esker

BENCH = ("bench", *ON_CPU, "--prompt", 4, "--warm", 0, "--decode", 2)
QWEN3 = ("--synthetic", "qwen3-30b-a3b:q4_k_m")


@pytest.fixture
def small(monkeypatch):
    """A short vocabulary for all, and a Qwen3 of one layer with eight experts."""
    geometry = copy.deepcopy(builds.geometry())
    for architecture in ("qwen4exp", "qwen35moe", "qwen3moe"):
        model = geometry[architecture]
        model["vocab_size"] = 4096
        for tensor in model["tensors"]["global"]:
            if tensor["name"] in ("token_embd.weight", "output.weight"):
                tensor["shape"][1] = 4096
    geometry["qwen3moe"]["metadata"]["qwen3moe.block_count"][1] = 1
    geometry["qwen3moe"]["metadata"]["qwen3moe.expert_count"][1] = 8
    monkeypatch.setattr(builds, "geometry", lambda: geometry)
    return geometry


def files_at_home():
    return list(storage_root().rglob("*.gguf"))


def test_the_full_size_is_the_published_one():
    tensors = find_build("Qwen3.8-Flash-Next:Q2_0").tensors(Cuts())
    assert len(tensors) == 1224
    assert sum(t.nbytes for t in tensors) == pytest.approx(66_412_853_760, rel=1e-3)
    assert (tensors[-1].name, tensors[-1].nbytes) == (builds.TABLE, 28_800_138_240)


@pytest.mark.parametrize(
    ("build", "cuts", "digest"),
    [
        ("qwen3moe", Cuts(), "4e28e8870f8c5819"),
        pytest.param(
            "qwen35moe", Cuts(4, 8, draft_layer=True), "94d3e305cbb15661", marks=pytest.mark.slow
        ),
        pytest.param(
            "qwen4exp:IQ2_XS", Cuts(9, 10, 5000), "cf7201b66c090018", marks=pytest.mark.slow
        ),
        pytest.param(
            "qwen4exp:UD-Q4_K_XL",
            Cuts(4, 10, 5001, True),
            "4665b204cf828f50",
            marks=pytest.mark.slow,
        ),
    ],
)
def test_files_are_those_that_earlier_figures_were_taken_on(small, tmp_path, build, cuts, digest):
    path = tmp_path / "m.gguf"
    synthetic.write_synthetic(path, find_build(build), cuts)
    assert read_gguf(path).architecture == build.partition(":")[0]
    with path.open("rb") as file:
        found = hashlib.file_digest(file, "sha256")
    path.unlink()
    found.update(synthetic.token_stream(4096).tobytes())
    assert found.hexdigest()[:16] == digest


def test_bench_says_that_it_is_synthetic_and_leaves_nothing(small):
    left_by_a_killed_run = storage_root() / "models/synthetic/.partial-bench/old.gguf"
    left_by_a_killed_run.parent.mkdir(parents=True)
    left_by_a_killed_run.touch()
    assert "Qwen3-30B-A3B:Q4_K_M, synthetic" in esker(*BENCH, *QWEN3).stdout
    assert esker(*BENCH, *QWEN3, "--ram", "1MiB").status
    assert not files_at_home()


def test_a_kept_file_is_used_again(small):
    first = esker(*BENCH, *QWEN3, "--keep")
    [path] = files_at_home()
    assert str(path) in first.stderr and "Writing" in first.stderr
    second = esker(*BENCH, "--synthetic", "qwen3moe", "--json")
    assert second.report["synthetic"] == "Qwen3-30B-A3B:Q4_K_M" and second.report["decode_tps"] > 0
    assert "Writing" not in second.stderr and path.exists()


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        (("--synthetic", "qwen4exp:Q9"), "Qwen3.8-Flash-Next:IQ3_XXS, "),
        (("--synthetic", ""), "Qwen3.6-35B-A3B:UD-Q4_K_XL"),
        ((*QWEN3, "model.gguf"), "takes the place of a model"),
        (("--keep",), "Add --synthetic"),
        ((*QWEN3, "--backend", "none"), "'none'"),
        ((*QWEN3, "--context", 64, "--prompt", 100), "the context holds 64"),
        (("--synthetic", "qwen4exp"), "needs 37.97 GB, but its disk has 1.00 GB free"),
    ],
)
def test_a_mistake_shows_before_anything_is_written(monkeypatch, words, cause):
    usage = shutil.disk_usage(".")._replace(free=10**9)
    monkeypatch.setattr(shutil, "disk_usage", lambda path: usage)
    esker(*BENCH, *words).assert_refused(cause)
