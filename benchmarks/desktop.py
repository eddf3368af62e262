"""An agent's session on the machine that most users have: python -m benchmarks.desktop

A long prompt, then turns that each add some tokens and get a reply, from a cold page cache.
"""

import argparse
import sys
import tempfile
from collections.abc import Generator
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path
from statistics import median

import numpy as np

from . import files
from .ballast import drop_cached_pages, ram_limited_to, say_read_ahead
from .card import Card, VramGauge
from .children import BenchmarkError, PeerProcess
from .served import Ask, serving
from .synth import token_file
from .workloads import MIB, ModelFile, PeerSetting

PEER_ON_A_CARD = PeerSetting(chunk=4096, cpu_share=0.8, cache=1572)
"""Its experts are not pinned, and the CPU reads such memory far faster than a card is sent it."""
PEER_ON_THE_CPU = PeerSetting(chunk=2048)

Turn = tuple[float, float]
"""The seconds to its first token, and those of the rest of its reply."""


@dataclass(frozen=True)
class Session:
    model: Path
    tokens: Path
    prompts: list[int]
    """The length of the history at each turn."""
    reply: int


def time_esker(session: Session, args: argparse.Namespace) -> Generator[Turn, None, None]:
    options = [session.model, "--backend", args.backend, "--draft", "none", "--parallel", 1]
    options += ["--threads", args.threads, "--context", args.context]
    options += ["--vram", f"{args.vram}MiB"] if args.backend != "cpu" else []
    with serving(options, session.tokens, args.deadline) as server:
        for length in session.prompts:
            first = server.time([Ask(0, length, 1)]).seconds
            yield first, server.time([Ask(0, length + 1, session.reply)]).seconds


def time_peer(session: Session, args: argparse.Namespace) -> Generator[Turn, None, None]:
    on_card = args.backend != "cpu"
    setting = args.peer or (PEER_ON_A_CARD if on_card else PEER_ON_THE_CPU)
    print(f"llama.cpp has {setting}", flush=True)
    with closing(PeerProcess(args.peer_python, args.deadline)) as peer:
        peer.ask("load", path=str(session.model), on_card=on_card, host_experts=on_card, pins=False)
        peer.ask("open", setting=str(setting), context=args.context, threads=args.threads)

        def seconds(start: int, end: int, at_once: int) -> float:
            given = {"tokens": str(session.tokens), "start": start, "end": end, "at_once": at_once}
            return float(peer.ask("feed", **given)["seconds"])

        def prompt_seconds(start: int, end: int) -> float:
            """Each chunk reads most of the file, so each has a deadline and a line of its own."""
            total = 0.0
            for first in range(start, end, setting.chunk):
                last = min(first + setting.chunk, end)
                total += seconds(first, last, last - first)
                if last < end:
                    print(f"  {last - start} tokens after {total:.1f} s", flush=True)
            return total

        starts = [0, *(length + session.reply for length in session.prompts)]
        ends = session.prompts[: 1 + (args.peer_turns or args.turns)]
        for start, end in zip(starts, ends, strict=False):
            yield prompt_seconds(start, end), seconds(end, end + session.reply, 1)


ENGINES = {"esker": time_esker, "llama.cpp": time_peer}


def report(
    engine: str, turns: Generator[Turn, None, None], card: Card | None, args: argparse.Namespace
) -> None:
    gauge, done = VramGauge(card), list[Turn]()
    with gauge.watching(), closing(turns):
        for turn in turns:
            done.append(turn)
            print(f"  {turn[0]:.2f} s, and {turn[1]:.2f} s for the reply", flush=True)
    firsts, replies = zip(*done, strict=True)
    print(
        f"{engine:10} first token after {firsts[0]:.1f} s, then {median(firsts[1:]):.2f} s a turn;"
        f" decodes {args.turn[1] * len(done) / sum(replies):.1f} tokens/s;"
        f" {len(done) - 1} turns in {sum(firsts) + sum(replies):.0f} s;"
        f" {gauge.peak / MIB:.0f} MiB of VRAM{' OVER BUDGET' * (gauge.peak > args.vram * MIB)}",
        flush=True,
    )


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser("python -m benchmarks.desktop", description=__doc__)
    add = parser.add_argument
    add("--model", type=Path, help="a synthetic file, in place of Flash-Next")
    add("--models", type=Path, default=files.CACHE, help="a folder on a real disk")
    add("--ple-rows", type=int, default=200_000_000, help="of the n-gram table, 90 bytes each")
    add("--engines", nargs="+", choices=ENGINES, default=list(ENGINES))
    add("--backend", default="cuda")
    add("--vram", type=int, default=12 << 10, metavar="MiB")
    add("--ram", type=int, default=24 << 10, metavar="MiB", help="page cache included")
    add("--threads", type=int, default=8)
    add("--context", type=int, default=131072)
    add("--prompt", type=int, default=16384)
    add("--turns", type=int, default=20)
    add("--turn", type=int, nargs=2, default=[1000, 200], metavar=("IN", "OUT"))
    add("--peer", type=PeerSetting.parse, help="as for compare")
    add("--peer-python", default=sys.executable, help="a Python that has llama-cpp-python")
    add("--deadline", type=float, default=600, metavar="SECONDS", help="for a load, chunk or reply")
    add("--peer-turns", type=int, help="fewer for llama.cpp, whose turns may take minutes")
    args = parser.parse_args()
    if min(args.prompt, *args.turn) < 2:
        parser.error("--prompt and --turn must be at least 2")
    if args.turns < 1 or (args.peer_turns is not None and args.peer_turns < 1):
        parser.error("--turns and --peer-turns must be at least 1")
    if (needed := args.prompt + args.turns * sum(args.turn) + args.turn[1] + 1) > args.context:
        parser.error(f"this session needs a --context of {needed}")
    if args.model and not (args.model.is_file() and token_file(args.model).is_file()):
        parser.error("--model must be a file that benchmarks.synth wrote, with its tokens")
    return args


def main() -> None:
    args = parse_arguments()
    # What may be missing is looked for before minutes go on the file and on esker's half.
    card = Card() if args.backend == "cuda" else None
    if "llama.cpp" in args.engines:
        with closing(PeerProcess(args.peer_python, args.deadline)) as peer:
            peer.ask("check", on_card=args.backend != "cpu")
    whole = ModelFile("qwen4exp-desktop.gguf", synth=("qwen4exp", "--ple-rows", str(args.ple_rows)))
    model = args.model or files.provide(whole, args.models)
    say_read_ahead(model)
    prompts = [args.prompt + turn * sum(args.turn) for turn in range(args.turns + 1)]
    with tempfile.TemporaryDirectory() as scratch, ram_limited_to(args.ram * MIB):
        session = Session(model, Path(scratch, "stream.tokens"), prompts, args.turn[1])
        stream = np.fromfile(token_file(model), "<i4")
        np.resize(stream, prompts[-1] + session.reply + 1).tofile(session.tokens)
        for engine in args.engines:
            drop_cached_pages(model)
            report(engine, ENGINES[engine](session, args), card, args)


if __name__ == "__main__":
    try:
        main()
    except BenchmarkError as error:
        sys.exit(f"error: {error}")
