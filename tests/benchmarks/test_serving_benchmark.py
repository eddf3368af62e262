import json
import sys
from dataclasses import replace

import numpy as np
import pytest

from benchmarks import serving
from benchmarks.served import Timed
from benchmarks.synth import token_file
from benchmarks.workloads import WORKLOADS, ModelFile, Steps
from tests.server.served_models import VOCABULARY, tiny_model

STEPS = Steps(prompt=100, warm=4, decode=20)


class SteadyServer:
    """Reads 1,000 tokens a second, and takes a step in 10 ms, or in 20 for four."""

    def __init__(self):
        self.known = {}

    def time(self, asks):
        cached = [self.known.get(ask.start, 0) for ask in asks]
        self.known |= {ask.start: ask.prompt + ask.reply - 1 for ask in asks}
        unread = sum(ask.prompt for ask in asks) - sum(cached)
        if unread > len(asks):
            return Timed(unread / 1000, cached)
        return Timed(asks[0].reply * {1: 0.01, 4: 0.02}[len(asks)], cached)


def test_the_figures_are_those_of_the_timed_phases_alone():
    figures = serving.time_server(SteadyServer(), STEPS, history=4000, turn=50)
    rounds = [
        figures | {"bench_prefill_tps": 2000, "bench_decode_tps": each} for each in (1, 125, 999)
    ]
    row = serving.summarise(rounds)
    ratios = [
        "prefill_against_bench",
        "decode_against_bench",
        "four_against_one",
        "next_turn_speedup",
    ]
    assert [row[name] for name in ratios] == pytest.approx([0.5, 0.8, 2, 80])


@pytest.mark.slow
def test_it_runs_on_a_recurrent_model_with_no_tokenizer(tmp_path, monkeypatch, capsys):
    model = tiny_model(tmp_path, "recurrent", has_tokenizer=False)
    np.random.default_rng(0).integers(VOCABULARY, size=2000).astype("<i4").tofile(token_file(model))
    file = ModelFile(model.name, synth=("already written",))
    tiny = replace(WORKLOADS["flash-cpu"], files=(file,), steps=STEPS, threads=1)
    monkeypatch.setitem(WORKLOADS, "tiny", tiny)
    flags = ["--models", tmp_path, "--history", 500, "--repeats", 1, "--json", tmp_path / "out"]
    monkeypatch.setattr(sys, "argv", ["serving", "tiny", *map(str, flags)])
    serving.main()
    [row] = json.loads((tmp_path / "out").read_bytes())
    assert row["next_turn_cached"] == 500
    assert f"{row['four_against_one']:.2f} times one" in capsys.readouterr().out
