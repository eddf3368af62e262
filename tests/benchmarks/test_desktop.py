import os
import sys
from argparse import Namespace
from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest

from benchmarks import ballast, desktop, served
from benchmarks.children import BenchmarkError
from benchmarks.workloads import MIB, PeerSetting


class NotingPeer:
    def __init__(self):
        self.asked = []

    def ask(self, request, **arguments):
        self.asked.append(arguments)
        return {"seconds": 1.0}

    def close(self):
        pass


@pytest.mark.parametrize("backend", ["cpu", "cuda"])
def test_the_peer_reads_each_token_once_and_has_a_cache_only_on_a_card(backend, monkeypatch):
    """llama.cpp makes no context with an expert cache and no card."""
    peer = NotingPeer()
    monkeypatch.setattr(desktop, "PeerProcess", lambda *_: peer)
    monkeypatch.setattr(sys, "argv", ["desktop", "--backend", backend])
    monkeypatch.setattr(desktop, "PEER_ON_A_CARD", replace(desktop.PEER_ON_A_CARD, chunk=2048))
    session = desktop.Session(Path(), Path(), prompts=[2100, 2130], reply=10)
    assert list(desktop.time_peer(session, desktop.parse_arguments())) == [(2, 1), (1, 1)]
    _, opened, *fed = peer.asked
    assert bool(PeerSetting.parse(opened["setting"]).cache) == (backend == "cuda")
    spans = [(each["start"], each["end"], each["at_once"]) for each in fed]
    prompt = [(0, 2048, 2048), (2048, 2100, 52)]
    assert spans == [*prompt, (2100, 2110, 1), (2110, 2130, 20), (2130, 2140, 1)]


def test_a_missing_peer_is_found_before_the_file_is_written(monkeypatch):
    monkeypatch.setattr(desktop.files, "provide", lambda *_: pytest.fail("it was written"))
    monkeypatch.setattr(sys, "argv", ["desktop", "--backend", "cpu", "--peer-python", "absent"])
    with pytest.raises(BenchmarkError, match="cannot start absent"):
        desktop.main()


@pytest.mark.parametrize("used", [100, 101])
def test_a_run_over_the_budget_is_marked(used, capsys):
    card = SimpleNamespace(settle=lambda: 0, used=lambda: used * MIB, used_by=lambda pid: None)
    turns = (turn for turn in [(9.0, 1.0), (2.0, 2.0), (4.0, 2.0)])
    desktop.report("esker", turns, card, Namespace(turn=[20, 10], vram=100))
    line = capsys.readouterr().out.splitlines()[-1]
    assert "after 9.0 s, then 3.00 s a turn; decodes 6.0 tokens/s; 2 turns in 20 s" in line
    assert ("OVER BUDGET" in line) == (used > 100)


@pytest.mark.parametrize("holder", ["disk", "disk/partition"])
def test_the_read_ahead_is_that_of_the_whole_disk(holder, tmp_path, capsys):
    for folder in ("disk/queue", "disk/partition", "sys/dev/block"):
        (tmp_path / folder).mkdir(parents=True)
    (tmp_path / "disk/queue/read_ahead_kb").write_text("8192\n")
    device = tmp_path.stat().st_dev
    link = tmp_path / f"sys/dev/block/{os.major(device)}:{os.minor(device)}"
    link.symlink_to(tmp_path / holder)
    ballast.say_read_ahead(tmp_path, root=tmp_path)
    assert "is 8192 KiB" in capsys.readouterr().out


def test_a_server_that_fails_midway_leaves_its_last_words(tmp_path, monkeypatch):
    says = "print('Ready at http://127.0.0.1:1: it fell over', file=sys.stderr)"
    monkeypatch.setattr(served, "_LAUNCH", f"import sys, time; {says}; time.sleep(60)")
    np.zeros(4, "<i4").tofile(tokens := tmp_path / "tokens")
    with (
        pytest.raises(BenchmarkError, match=r"no answer\n.*it fell over"),
        served.serving([], tokens, deadline=30),
    ):
        raise BenchmarkError("no answer")
