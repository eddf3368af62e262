from pathlib import Path

import pytest

from tests.api.rig import card_backend, endless_file, save, start
from tests.cli.shell import esker

MACHINE = """\
ram = "32GiB"
cores = 8

[[device]]
backend = "cuda"
name = "Gaming card"
memory = "12GiB"
bandwidth = "672GB/s"
link = "25GB/s"
"""
MODEL = "--synthetic", "qwen3moe"


@pytest.fixture(autouse=True)
def _in_a_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def plan(machine=MACHINE, *flags):
    Path("pc.toml").write_bytes(machine if isinstance(machine, bytes) else machine.encode())
    return esker("plan", *MODEL, "--machine", "pc.toml", *flags)


def test_it_says_what_more_memory_would_buy():
    small = MACHINE.replace("32GiB", "8GiB")
    report = plan(small, "--json").report
    [stage] = report["stages"]
    assert (stage["device"], stage["layers"]) == ("cuda:0", list(range(48)))
    assert stage["bytes"] <= stage["budget"] < 12 << 30
    bought = {(each["of"], each["bytes"] >> 30): each for each in report["with_more"]}
    for key, machine in (
        (("RAM", 16), MACHINE.replace("32GiB", "24GiB")),
        (("cuda:0", 4), small.replace("12GiB", "16GiB")),
    ):
        assert bought[key]["decode_tps"] == plan(machine, "--json").report["decode_tps"]
        assert bought[key]["decode_tps"] > report["decode_tps"]
    words = plan(small).stdout
    assert "stay on the disk" in words and "With 16.00GiB more RAM" in words
    assert "More RAM would buy no speed" in plan().stdout


@pytest.mark.parametrize(
    "variant",
    [
        b"\xef\xbb\xbf" + MACHINE.replace("\n", "\r\n").encode(),
        MACHINE.encode("utf-16"),
        MACHINE.replace("GiB", " gib").replace("GB/s", " gb/s"),
        'version = "1"\n' + MACHINE.replace("8", '"8"').replace("cuda", "CUDA"),
    ],
    ids=["Notepad", "UTF-16", "lower case", "quoted numbers and capitals"],
)
def test_spelling_makes_no_difference(variant):
    assert plan(variant, "--json").report == plan(MACHINE, "--json").report


@pytest.mark.parametrize(
    ("old", "new", "words"),
    [
        ('ram = "32GiB"', "", "ram is missing"),
        ('ram = "32GiB"', "ram = 32", "has no unit"),
        ("cores = 8", "cores = 0", "cores is wrong"),
        ("cores = 8", "cores = 8\nversion = 2", "version is wrong"),
        ('"672GB/s"', "672", "device 1's bandwidth is wrong"),
        ('"25GB/s"', '"0GB/s"', "device 1's link is wrong"),
        ("link", "lnk", "lnk is no key of a machine file. Did you mean link?"),
        ("ram", "RAM", "Did you mean ram?"),
        ("[[device]]", "[[devices]]", "Did you mean device?"),
        ("[[device]]", "", "Put it under a line [[device]]"),
        ("link", 'disk = "1GB/s"\nlink', "Move it above"),
        ("cores = 8", "cores = true", "cores is wrong"),
        ('"cuda"', '"cuda."', "'cuda.' is not a backend's name"),
        ('"12GiB"', "“12GiB”", "line 7 has U+201C"),
        ("[[device]]", "[device]", "device is wrong"),
        ("[[device]]", "[[device", "is not TOML"),
    ],
)
def test_a_mistake_in_the_file_is_named(old, new, words):
    plan(MACHINE.replace(old, new)).assert_refused("pc.toml", words)


def test_mistakes_on_the_command_line():
    esker("plan", *MODEL, "--machine", "absent.toml").assert_refused("absent.toml")
    plan(MACHINE, "--backend", "cpu").assert_refused("--machine names the devices")
    plan(MACHINE, "--vram", "1GiB").assert_refused("needs at least")
    plan(MACHINE, "--split", "5,5").assert_refused("--split", "48 layers")


@pytest.mark.parametrize(
    ("cards", "split", "devices"),
    [
        (1, "48", ["cuda:0"]),
        (2, "30,18", ["cuda:0", "cuda:1"]),
        (1, "40,8", ["cuda:0", "cpu:0"]),
        (0, "48", ["cpu:0"]),
    ],
)
def test_a_split_of_a_described_machine_may_leave_out_the_cpu(cards, split, devices):
    pc, mark, card = MACHINE.partition("[[device]]")
    stages = plan(pc + (mark + card) * cards, "--split", split, "--json").report["stages"]
    assert [stage["device"] for stage in stages] == devices
    assert ",".join(str(len(stage["layers"])) for stage in stages) == split


def test_it_is_the_plan_that_loading_makes():
    path, devices = save(endless_file(), Path("tiny.gguf")), ["card:0=6MiB", "cpu:0=1GiB"]
    flags = [f"--device={each}" for each in devices]
    with card_backend():
        report = esker("plan", path, *flags, "--threads", "1", "--json").report
        runtime = start(backend="auto", device=devices, parallel=report["parallel"])
        runtime.close()
    assert [(s["device"], s["layers"], s["memory"]) for s in report["stages"]] == [
        (s.device, list(s.layers), s.bytes) for s in runtime.plan.stages
    ]


def test_a_published_model_takes_no_tower_from_the_current_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "mmproj-other.gguf").write_bytes(b"GGUF")
    (tmp_path / "pc.toml").write_text('ram = "64GiB"\ncores = 8')
    planned = esker("plan", "--synthetic", "Qwen3.6-35B-A3B:Q8_0", "--machine", "pc.toml")
    assert not planned.status and not planned.stderr
