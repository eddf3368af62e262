"""The file of `--trace`."""

import json
import signal
import subprocess
import sys
from collections import defaultdict
from contextlib import closing
from itertools import pairwise
from pathlib import Path

import pytest

from esker.engine.job import Job
from esker.engine.messages import Batch, Span
from esker.engine.sampling import Sampling
from esker.errors import EskerError
from esker.host import trace_file
from esker.host.timeline import TRACK_NAMES, Timeline, Track
from esker.host.trace_file import TraceFile
from esker_conformance.tiny import LAYERS, running, some_tokens, transformer
from tests.api.rig import Card, card_backend, endless_file, save, start
from tests.cli.shell import ON_CPU, esker

KILLED = """
import os, signal, sys
from tests.engine.test_timeline import generate, start
generate(start(trace=sys.argv[1]))
os.kill(os.getpid(), signal.SIGKILL)
"""


def generate(runtime):
    runtime.submit(job := Job(some_tokens(0, 64), 6, Sampling()))
    while not job.finish_reason:
        runtime.advance()
    return job


def tracks_of(text, stage=0):
    events = json.loads(text)
    names = {e["tid"]: e["args"]["name"] for e in events if e["name"] == "thread_name"}
    tracks = defaultdict(list)
    for event in events:
        if event["ph"] == "X" and event["pid"] == stage + 1:
            tracks[names[event["tid"]]].append(event)
    return tracks


def test_a_trace_has_every_step_and_layer_and_agrees_with_the_counts(tmp_path):
    options = {"backend": "card", "expert_cache": "25%", "trace": tmp_path / "trace"}
    with card_backend(), closing(start(**options)) as runtime:
        job = generate(runtime)
    tracks = tracks_of((tmp_path / "trace").read_text())
    windows = [step for step in tracks["steps"] if step["name"] == "window"]
    assert [step["args"] for step in windows] == [{"rows": 1, "position": p} for p in range(64, 69)]
    assert [each["name"] for each in tracks["hand-offs"]] == [
        f"layer {n}" for n in range(LAYERS)
    ] * 5
    for at, hand_off in enumerate(tracks["hand-offs"]):
        step = windows[at // LAYERS]
        assert step["ts"] <= hand_off["ts"] <= step["ts"] + step["dur"]
    decoding = job.experts - job.prompt_experts
    assert sum(each["args"]["routings"] for each in tracks["CPU experts"]) == decoding.cpu
    assert sum(each["args"]["experts"] for each in tracks["pulls (estimated)"]) == decoding.copied
    assert sum(lap["dur"] for lap in tracks["laps"]) == sum(s["dur"] for s in tracks["steps"])
    for events in tracks.values():  # Perfetto drops slices that overlap on one track
        assert all(one["ts"] + one["dur"] <= other["ts"] for one, other in pairwise(events))


def test_each_stage_has_tracks_of_its_own(tmp_path):
    with Card() as card, running(transformer(), card, card, cuts=[1]) as pipeline:
        pipeline.trace_to(tmp_path / "trace")
        pipeline.step(Batch((Span.of(0, some_tokens(0, 512), 0, 512),)))
        pipeline.close()
    for stage in 0, 1:
        steps = tracks_of((tmp_path / "trace").read_text(), stage)["steps"]
        assert [step["args"]["position"] for step in steps] == [0, 128, 256, 384]


def test_a_killed_process_leaves_all_its_steps(tmp_path):
    command = [sys.executable, "-c", KILLED, tmp_path / "trace"]
    ended = subprocess.run(command, cwd=Path(__file__).parents[2], timeout=300, check=False)
    assert ended.returncode == -signal.SIGKILL
    steps = tracks_of((tmp_path / "trace").read_text() + "]")["steps"]
    assert [step["args"]["position"] for step in steps if step["args"]] == [0, *range(64, 69)]


def test_a_full_file_or_an_earlier_runs_moves_aside(tmp_path, monkeypatch):
    monkeypatch.setattr(trace_file, "LARGEST_FILE", 2000)

    def steps(name):
        return [step["args"]["n"] for step in tracks_of((tmp_path / name).read_text())["steps"]]

    with closing(TraceFile(tmp_path / "trace", ["cpu:0"], TRACK_NAMES)) as file:
        trace = Timeline(file, 0)
        for n in range(500):
            trace.add(Track.STEPS, "window", n, n + 1, {"n": n})
            trace.flush()
    newest, both = steps("trace"), steps("trace.1") + steps("trace")
    assert both == list(range(both[0], 500)) and len(newest) < len(both) < 60
    TraceFile(tmp_path / "trace", ["cpu:0"], TRACK_NAMES).close()
    assert (steps("trace.1"), steps("trace")) == (newest, [])


def test_a_full_disk_ends_the_trace_and_not_the_engine(tmp_path, caplog):
    with closing(start(trace=tmp_path / "trace")) as runtime:
        runtime.pipeline._trace._file.close()
        runtime.pipeline._trace._file = Path("/dev/full").open("wb")  # noqa: SIM115
        assert len(generate(runtime).reply) == 6
    assert caplog.text.count("The trace ends here") == 1


@pytest.mark.parametrize(
    ("name", "cause"),
    [("model.gguf", "no trace"), ("notes", "notes.1"), (".", "no trace"), ("a/b", "no writable")],
)
def test_a_trace_replaces_no_other_file(tmp_path, monkeypatch, name, cause):
    monkeypatch.chdir(tmp_path)
    save(endless_file(), Path("model.gguf"))
    Path("notes.1").write_text("mine")
    before = {path: path.read_bytes() for path in Path().iterdir()}
    esker("bench", "model.gguf", *ON_CPU, "--trace", name).assert_refused(cause)
    with pytest.raises(EskerError, match=cause):
        TraceFile(Path(name), [], [])
    assert {path: path.read_bytes() for path in Path().iterdir()} == before
