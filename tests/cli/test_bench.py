"""`esker bench`: its report, and the comparison with an older one."""

import getpass
import json
import socket
import time
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

from esker.api.bench import rounds, timing
from esker.api.bench.report import read_report
from esker.engine import passes
from esker.engine.draft_length import DraftCosts
from esker.formats import write_gguf
from esker.placement import model_planner
from esker.tensor import Weight
from esker_conformance.tiny import LAYERS, TOP_K, WIDTH, some_tokens
from tests.api.rig import card_backend, endless_file, save
from tests.cli.shell import ON_CPU, esker

STEPS = ("--prompt", 40, "--warm", 3, "--decode", 7)
ON_CARD = ("--backend", "card", "--threads", 1, "--expert-cache", "25%")


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    return save(endless_file(), tmp_path_factory.mktemp("private-folder") / "private-name.gguf")


@pytest.fixture(autouse=True)
def _in_a_folder_with_a_card(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with card_backend():
        yield


def write_old(report, speed):
    """The report, as if both phases had run `speed` times as fast."""
    for phase in report["prefill"], report["decode"]:
        phase["tps"] *= speed
        phase["tps_by_round"] = [phase["tps"]]
    Path("old.json").write_text(json.dumps(report))


def test_the_parts_add_up_to_the_time_that_the_speed_comes_from(model):
    report = esker("bench", model, *STEPS, *ON_CARD, "--rounds", 3, "--json").report
    for name, tokens in ("prefill", 40), ("decode", 7):
        phase = report[name]
        assert report[f"{name}_tps"] == sorted(phase["tps_by_round"])[1]
        assert sum(phase["seconds"].values()) == pytest.approx(tokens / phase["tps"])
        assert sum(phase["experts"].values()) == tokens * LAYERS * TOP_K
        assert phase["hit_rate"] == phase["experts"]["hit"] / (tokens * LAYERS * TOP_K)


def test_the_share_of_the_limit_follows_from_the_reports_own_figures(model, monkeypatch):
    monkeypatch.setattr("esker.api.hardware.SMALLEST_BOUND_MODEL", 0)
    monkeypatch.setattr("esker.device.bandwidth._BEYOND_CACHES", 1 << 20)
    report, again = (esker("bench", model, *STEPS, *ON_CARD, "--json").report for _ in range(2))
    speeds, sizes, decode = (
        report["machine"]["bandwidths"][0],
        report["bytes_per_token"],
        report["decode"],
    )
    missed = sizes["experts"] * (1 - decode["hit_rate"])
    least = (sum(sizes.values()) - missed) / speeds["vram"] + missed / (
        speeds["link"] + speeds["ram"]
    )
    assert decode["share_of_limit"] == pytest.approx(least * decode["tps"])
    assert again["machine"]["bandwidths"] == [speeds]


def test_every_round_has_the_options_that_a_report_leaves_out(model, monkeypatch):
    seen, time_round = [], rounds.time_round

    def noted(runtime, task):
        seen.append((runtime.settings.control_vector, runtime.settings.option))
        return time_round(runtime, task)

    monkeypatch.setattr(rounds, "time_round", noted)
    steering, direction = Path("steering.gguf").resolve(), np.ones(WIDTH)
    kind = {"general.architecture": "controlvector"}
    write_gguf(steering, kind, [Weight.from_floats("direction.1", direction)])
    flags = ["--control-vector", steering, "--option", "kit=/some/kit", "--rounds", 2, "--json"]
    assert esker("bench", model, *STEPS, *ON_CARD, *flags).report
    assert seen == [((str(steering),), {"kit": "/some/kit"})] * 2


def test_drafts_taken_by_an_untimed_step_do_not_count_as_decoded(model, monkeypatch):
    monkeypatch.setattr(DraftCosts, "best_length", lambda _, chance, replies, most: min(3, most))
    np.resize(np.arange(5, dtype="<i4"), 60).tofile("tokens")
    flags = [*ON_CPU, "--tokens", "tokens", "--draft", "lookup", "--prompt", 40, "--warm", 1]
    decode = esker("bench", model, *flags, "--decode", 7, "--json").report["decode"]
    tokens = decode["tps"] * sum(decode["seconds"].values())
    assert tokens == pytest.approx(4)
    assert sum(decode["experts"].values()) == 4 * LAYERS * TOP_K
    esker("bench", model, *flags, "--decode", 3).assert_refused("--decode")


def test_a_report_holds_nothing_personal(model, monkeypatch):
    monkeypatch.setenv("ESKER_API_KEY", "private-key-0123456789")
    np.array(some_tokens(1, 60), "<i4").tofile("private-tokens")
    flags = ["--tokens", "private-tokens", "--trace", "private-trace", "--json"]
    report = esker("bench", model, *STEPS, *ON_CARD, "--option", "kit=/private/kit", *flags).report
    text = json.dumps(report)
    assert "private" not in text and "/" not in json.dumps(report | {"machine": None})
    assert not {getpass.getuser(), socket.gethostname()} & set(text.split('"'))


def test_a_report_of_the_first_version_is_still_read():
    report = read_report(Path(__file__).with_name("bench_report_1.json"))
    assert (report.work.prompt, report.stages[0].handoff) == (64, "none")
    assert report.decode.seconds.cpu > report.decode.seconds.python > 0


def test_a_comparison_repeats_the_work_and_the_plan(model):
    old = esker("bench", model, *STEPS, *ON_CARD, "--kv", "q8", "--json").report
    write_old(old, speed=1e-4)
    outcome = esker("bench", model, "--compare", "old.json", "--json")
    assert [outcome.report[key] for key in ("stages", "work")] == [old["stages"], old["work"]]
    assert outcome.report["settings"]["kv"] == "q8"
    assert outcome.stderr.count("faster") == 2 and "differs" not in outcome.stderr


def test_a_planner_that_changed_its_mind_is_held_to_the_old_plan(model, monkeypatch):
    old = esker("bench", model, *STEPS, *ON_CARD, "--json").report
    write_old(old, speed=1e-4)
    plan_stage = model_planner.plan_stage

    def prefers_short_chunks(model, layers, machine, wishes):
        return plan_stage(model, layers, machine, replace(wishes, chunk=wishes.chunk or 64))

    monkeypatch.setattr(model_planner, "plan_stage", prefers_short_chunks)
    new = esker("bench", model, "--compare", "old.json", "--json").report
    assert new["stages"][0]["chunk"] == old["stages"][0]["chunk"] != 64
    assert new["stages"][0]["cache_bytes"] == old["stages"][0]["cache_bytes"]
    assert "plan.chunk: 128 then, 40 now" in (
        esker("bench", model, "--compare", "old.json", "--chunk", 40).stdout
    )


def test_a_slowdown_is_named_and_is_a_bad_commit_to_bisect(model, monkeypatch):
    old = esker("bench", model, "--prompt", 4, "--warm", 0, "--decode", 1, *ON_CPU, "--json").report
    write_old(old, speed=1)
    delay, start = 0.1 + 3 / old["decode_tps"], passes.ResidentPass.start
    monkeypatch.setattr(passes.ResidentPass, "start", lambda *a: (time.sleep(delay), start(*a)))
    outcome = esker("bench", model, "--compare", "old.json")
    assert outcome.status == 1 and "in 3 rounds" in outcome.stdout
    verdict, causes = outcome.stdout.splitlines()[-2:]
    assert verdict.startswith("decode") and verdict.endswith("SLOWER")
    assert causes.strip().startswith("for each token: Python +")


def test_one_slow_round_is_no_slowdown(model, monkeypatch):
    write_old(esker("bench", model, *STEPS, *ON_CPU, "--json").report, speed=1e-4)
    slowdowns, phase = iter([1e-8, 1e-8, 1, 1]), timing._phase

    def slowed(stretch, limit):
        return phase(replace(stretch, tokens=stretch.tokens * next(slowdowns)), limit)

    monkeypatch.setattr(timing, "_phase", slowed)
    report = esker("bench", model, "--compare", "old.json", "--json").report
    assert len(report["decode"]["tps_by_round"]) == 2


@pytest.fixture(scope="module")
def good(model):
    return esker("bench", model, *STEPS, *ON_CPU, "--json").report


@pytest.mark.parametrize(
    ("spoil", "cause"),
    [
        (lambda r: json.dumps(r)[:200], "cut short"),
        (lambda r: "", "not JSON"),
        (lambda r: "[" * 100_000, "not JSON"),
        (lambda r: " " * (2 << 20), "too large"),
        (lambda r: [r], "no report"),
        (lambda r: {"version": 1, "cases": []}, "no report"),
        (lambda r: r | {"esker_bench": 2}, "Update esker"),
        (lambda r: r | {"stages": []}, "damaged at stages"),
        (lambda r: r | {"decode": r["decode"] | {"tps": 0}}, "damaged at decode.tps"),
        (lambda r: r | {"decode": r["decode"] | {"tps_by_round": [np.nan]}}, "damaged at decode"),
        (lambda r: r | {"decode": r["decode"] | {"seconds": {"cpu": np.nan}}}, "damaged at decode"),
        (lambda r: r | {"settings": {"threads": -1}}, "threads"),
        (lambda r: r | {"stages": [r["stages"][0] | {"device": "gone:0"}]}, "'gone'"),
        (lambda r: r | {"model": r["model"] | {"digest": "0"}}, "another model"),
        (lambda r: r | {"work": r["work"] | {"digest": "0"}}, "other tokens"),
    ],
)
def test_what_cannot_be_compared_is_a_commit_to_skip(model, good, spoil, cause):
    spoilt = spoil(good)
    Path("old.json").write_text(spoilt if isinstance(spoilt, str) else json.dumps(spoilt))
    outcome = esker("bench", model, "--compare", "old.json")
    outcome.assert_refused(cause)
    assert outcome.status == 125


def test_a_comparison_takes_no_other_work(model):
    esker("bench", model, "--compare", "old.json", "--decode", 5).assert_refused("Drop --decode")


def test_a_report_from_windows_is_read_and_sets_only_what_bears_on_speed(model, good):
    write_old(json.loads(json.dumps(good)) | {"added_later": 1}, speed=1e-4)
    report = json.loads(Path("old.json").read_text())
    report["settings"]["trace"] = "planted"
    Path("old.json").write_text(json.dumps(report, indent=1), "utf-16", newline="\r\n")
    assert esker("bench", model, "--compare", "old.json").status == 0
    assert not Path("planted").exists()
