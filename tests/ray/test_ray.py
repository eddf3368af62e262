"""Stages on two Ray nodes of this machine. Both use the CPU, so the bits must be the CPU's own."""

import json
import socket
import subprocess
import sys

import numpy as np
import pytest

from esker.placement.computer import Candidate, Computer, Remote
from esker.placement.described import described_computer
from esker.placement.model_planner import ModelPlanner
from esker.placement.plan import Wishes
from tests.cli.shell import esker
from tests.models.tiny_images import picture, saved
from tests.placement.published import header_only
from tests.ray.local_cluster import actor_of, kill_with_children, local_cluster
from tests.server.asking import (
    ENDLESS,
    cached_of,
    complete,
    frames_of,
    slot_action,
    streaming,
    text_of,
)
from tests.server.served_models import seeing_model, tiny_model
from tests.server.server_rig import ROOT, serving, wait_until

STORY = "Once upon a time, " * 40


@pytest.fixture(scope="module")
def cluster():
    with local_cluster(2) as started:
        yield started


def run(*arguments):
    """In a process of its own, since Ray reads its settings once."""
    command = [sys.executable, "-m", "esker", *map(str, arguments), "--backend=cpu", "--threads=1"]
    return subprocess.run(command, capture_output=True, text=True, timeout=600)


def test_mistakes_are_named_before_ray_is_started(tmp_path, monkeypatch):
    model = tiny_model(tmp_path)
    monkeypatch.delenv("RAY_AUTH_MODE", raising=False)
    esker("plan", model, "--ray", "127.0.0.1:1").assert_refused("RAY_AUTH_MODE=token")
    flags = "plan", model, "--ray-without-token", "--ray"
    esker(*flags, "local").assert_refused("is no address")
    esker(*flags, "127.0.0.1:1", "--device", "cpu:0").assert_refused("does not go with")
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        esker(*flags, f"127.0.0.1:{deaf.getsockname()[1]}").assert_refused("Nothing answers")


@pytest.mark.slow
def test_every_round_of_a_benchmark_runs_on_the_cluster(cluster, tmp_path):
    flags = ["--prompt", 8, "--warm", 0, "--decode", 2, "--rounds", 2, "--context", 512, "--json"]
    flags += ["--ray", cluster[0], "--split", "1,2"]
    done = run("-v", "bench", tiny_model(tmp_path, "recurrent"), *flags)
    assert done.returncode == 0, done.stderr
    assert sum("#2/cpu:0" in line and "2 layers" in line for line in done.stderr.split("\n")) == 2
    assert "127.0.0.1" not in done.stdout


def test_the_planner_counts_the_network_and_each_pcs_ram(tmp_path):
    (tmp_path / "pc.toml").write_text('ram = "24GiB"\ncores = 8')
    pc = described_computer(tmp_path / "pc.toml", Wishes(), None)
    [cpu], planner = pc.candidates, ModelPlanner(header_only("qwen4exp:Q2_0"))

    def stages(round_trip):
        remote = Remote(pc.cpu, 5e8, round_trip, 1e8, None)
        both = [Candidate(cpu.machine, cpu.speeds, cpu.wishes, remote) for _ in "ab"]
        return len(planner.choose(Computer(both, pc.cpu)).parts)

    assert (stages(0.001), stages(5.0)) == (2, 1)


def test_granite_over_two_nodes_gives_the_logits_of_one_cpu(cluster, granite, tmp_path):
    common = ["score", granite, "--text", ROOT / "benchmarks/text.txt", "--context", 4096]
    common += ["--last", 64, "--logits"]
    for name, flags in ("one", []), ("two", ["--ray", cluster[0], "--split", "10,14"]):
        ended = run(*common, tmp_path / f"{name}.npy", *flags)
        assert ended.returncode == 0, ended.stderr
    np.testing.assert_array_equal(np.load(tmp_path / "two.npy"), np.load(tmp_path / "one.npy"))


@pytest.mark.slow
def test_an_image_over_two_nodes_gives_the_reply_of_one_cpu(cluster, tmp_path):
    (image := tmp_path / "image.png").write_bytes(saved(picture(1, 120, 64)))
    common = ["run", seeing_model(tmp_path), "--image", image, "-p", "What?", "--json"]
    common += ["-n", 24, "--temperature", 0, "--context", 512, "--chunk", 48]
    replies = []
    for flags in [], ["--ray", cluster[0], "--split", "2,3"]:
        ended = run(*common, *flags)
        assert ended.returncode == 0, ended.stderr
        replies.append(json.loads(ended.stdout)["tokens"])
    assert replies[0] == replies[1] and len(set(replies[0])) > 8


@pytest.mark.slow
def test_a_wrong_token_is_refused(cluster, tmp_path, monkeypatch):
    monkeypatch.setenv("RAY_AUTH_TOKEN", "wrong")
    ended = run("plan", tiny_model(tmp_path), "--ray", cluster[0])
    assert ended.returncode == 1 and "cannot be joined" in ended.stderr.splitlines()[-1]


@pytest.mark.slow
def test_a_server_outlasts_a_frozen_actor_and_a_lost_node(cluster, tmp_path):
    """It comes last, since it takes a node away."""
    (address, nodes), model = cluster, tiny_model(tmp_path, "recurrent")
    flags = ["--ray", address, "--context", 8192, "--stall-timeout", 4]

    def answers_an_open_request_with_an_error(server, harm):
        with streaming(server, "On and on", **ENDLESS) as response:
            frames = frames_of(response)
            next(frames)
            harm()
            assert "The node 127.0.0.1" in [*frames][-1]["error"]["message"]
        wait_until(lambda: server.http.get("/health").is_success, 300)

    with serving(tmp_path, *flags, "--split", "1,2", model=model) as server:
        assert "cpu:0 + 127.0.0.1" in server.log()
        first = complete(server, STORY)
        assert slot_action(server, 0, "save", "split").is_success
        answers_an_open_request_with_an_error(server, actor_of(nodes[1]).suspend)
        assert text_of(complete(server, STORY)) == text_of(first)

    with serving(tmp_path, *flags, "--park-disk", 0, model=model) as server:
        complete(server, STORY * 8, max_tokens=300, ignore_eos=True)
        busy = max(nodes, key=lambda node: sum(actor_of(node).cpu_times()[:2]))  # the only stage
        answers_an_open_request_with_an_error(server, lambda: kill_with_children(busy))
        assert slot_action(server, 0, "restore", "split").is_success
        again = complete(server, STORY)
    assert text_of(again) == text_of(first) and cached_of(again) > 100


@pytest.mark.slow
def test_a_cluster_that_asks_for_no_token_needs_the_flag(tmp_path, monkeypatch):
    with local_cluster(1, token=False) as (address, _):
        flags = "plan", tiny_model(tmp_path), "--ray", address
        ended = run(*flags, "--ray-without-token")
        assert ended.returncode == 0, ended.stderr
        monkeypatch.setenv("RAY_AUTH_MODE", "token")
        monkeypatch.setenv("RAY_AUTH_TOKEN", "ignored")
        ended = run(*flags)
        assert ended.returncode == 1 and "token" in ended.stderr.splitlines()[-1]
