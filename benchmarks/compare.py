"""Times esker beside llama.cpp at its best: python -m benchmarks.compare WORKLOAD..."""

import argparse
import json
import sys
import tempfile
from contextlib import closing
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

import numpy as np

from esker.device.bandwidth import Bandwidths, measure_ram_bandwidth

from . import files, report
from .ballast import ram_limited_to, say_read_ahead
from .card import Card
from .children import BenchmarkError
from .engines import Esker, Job, Peer, Run
from .synth import token_file
from .workloads import GIB, REAL_TEXT, WORKLOADS, ModelFile, PeerSetting, Steps, Workload


def best_settings(peer: Peer, workload: Workload) -> tuple[PeerSetting, PeerSetting]:
    """The peer's fastest for prompts and for decoding, from one run of each."""
    settings = workload.peer_settings
    if len(settings) == 1:
        return settings[0], settings[0]
    print("-- trying llama.cpp's settings", flush=True)
    steps = workload.sweep or workload.steps
    runs = {setting: run for setting in settings if (run := peer.run(setting, steps))}
    if not runs:
        raise BenchmarkError("no setting of llama.cpp's fits the VRAM budget; try --peer chunk=256")
    return (
        max(runs, key=lambda setting: runs[setting].prefill_tps),
        max(runs, key=lambda setting: runs[setting].decode_tps),
    )


def counted_run(peer: Peer, setting: PeerSetting, steps: Steps) -> Run:
    run = peer.run(setting, steps)
    if run is None:
        raise BenchmarkError(f"llama.cpp does not fit the VRAM budget with {setting}")
    return run


def bandwidths(job: Job, args: argparse.Namespace) -> Bandwidths:
    nominal = job.card.nominal_bandwidths() if job.card else None
    vram, link = nominal or (None, None)
    if job.card and args.card_bandwidth:
        vram, link = (gigabytes * 1e9 for gigabytes in args.card_bandwidth)
    if args.ram_bandwidth:
        return Bandwidths(args.ram_bandwidth * 1e9, vram, link)
    return Bandwidths(measure_ram_bandwidth(job.workload.threads, 2 * GIB), vram, link)


def alternate(job: Job, peer: Peer, args: argparse.Namespace) -> list[dict[str, Any]]:
    """A row for each of esker's settings, against the same runs of the peer."""
    steps = job.workload.steps
    ours: dict[Esker, list[Run]] = {Esker(job, flags): [] for flags in args.esker or [""]}
    for_prefill, for_decode = best_settings(peer, job.workload)
    prefill, decode = [], []
    for number in range(1, args.repeats + 1):
        print(f"-- round {number} of {args.repeats}", flush=True)
        decode.append(counted_run(peer, for_decode, steps))
        if for_prefill == for_decode:
            prefill.append(decode[-1])
        else:
            prefill.append(counted_run(peer, for_prefill, Steps(steps.prompt, 0, 0)))
        if args.reload_peer:
            peer.close()
        for esker, runs in ours.items():
            runs.append(esker.run())
    peer.close()
    limits = bandwidths(job, args)
    return [
        report.summarise(job, runs, prefill, decode, peer.routed_share, limits)
        | {"runs": [asdict(run) for run in peer.runs + runs]}
        for runs in ours.values()
    ]


def measure(workload: Workload, file: ModelFile, args: argparse.Namespace) -> list[dict[str, Any]]:
    card = Card() if workload.on_card else None
    model = files.provide(file, args.models)
    if workload.ram is not None:
        say_read_ahead(model)
    with tempfile.TemporaryDirectory() as scratch:
        tokens = token_file(model) if file.synth else Path(scratch, "text.tokens")
        job = Job(workload, model, tokens, card, args.deadline)
        with ram_limited_to(workload.ram), closing(Peer(job, args.peer_python)) as peer:
            if not file.synth:
                text = REAL_TEXT.read_text(encoding="utf-8")
                np.array(peer.tokenize(text), "<i4").tofile(tokens)
            return [{"synthetic": bool(file.synth)} | row for row in alternate(job, peer, args)]


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.compare", description=__doc__)
    add = parser.add_argument
    add("workloads", nargs="+", choices=WORKLOADS, metavar="WORKLOAD", help=", ".join(WORKLOADS))
    add("--models", type=Path, default=files.CACHE, help="where model files are, or get written")
    add("--only", default="", metavar="TEXT", help="only files with this in their name")
    add("--peer-python", default=sys.executable, help="a Python that has llama-cpp-python")
    add(
        "--peer",
        action="append",
        type=PeerSetting.parse,
        metavar="chunk=N,flash=0|1,cpu_share=F,cache=MIB",
        help="a setting for llama.cpp to try, in place of the workload's list (repeatable)",
    )
    add(
        "--esker",
        action="append",
        metavar="FLAGS",
        help="run esker with these, as in --esker='--handoff segments' (repeatable; '' for none)",
    )
    add("--reload-peer", action="store_true", help="unload llama.cpp while esker runs")
    add("--repeats", type=int, default=3, help="rounds to take the median of")
    add("--deadline", type=float, default=600, metavar="SECONDS", help="for one run")
    add("--ram-bandwidth", type=float, metavar="GB/s", help="in place of the measured one")
    add("--card-bandwidth", type=float, nargs=2, metavar=("VRAM", "LINK"), help="measured GB/s")
    add("--json", type=Path, metavar="FILE", help="also write every figure here")
    args = parser.parse_args()
    if args.repeats < 1:
        parser.error("--repeats must be at least 1")
    if args.json and not args.json.parent.is_dir():
        parser.error(f"there is no folder {args.json.parent} for --json")
    return args


def main() -> None:
    args = parse_arguments()
    rows = []
    for name in args.workloads:
        workload = WORKLOADS[name]
        if args.peer:
            workload = replace(workload, peer_settings=tuple(args.peer))
        for file in workload.files:
            if args.only in file.name:
                print(f"== {name}, {file.name}", flush=True)
                rows += [{"workload": name} | row for row in measure(workload, file, args)]
                if args.json:
                    args.json.write_text(json.dumps(rows, indent=1))
    if not rows:
        raise BenchmarkError(f"no file of these workloads has {args.only!r} in its name")
    print(f"\n{report.table(rows)}")
    if any(row["esker"]["over_budget"] for row in rows):
        raise BenchmarkError("esker went over the VRAM budget, so its figures do not count")


if __name__ == "__main__":
    try:
        main()
    except BenchmarkError as error:
        sys.exit(f"error: {error}")
