"""Resizes a server's VRAM while clients use it: python -m benchmarks.resizes MODEL [esker's flags]

A request that is lost ends the run. A leak shows in what the server holds at the same budget.
"""

import argparse
import json
import shutil
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from http.client import HTTPConnection
from itertools import count, cycle
from pathlib import Path
from statistics import median
from threading import Event

import psutil

from .card import Card
from .children import BenchmarkError
from .served import Ask, Served, serving
from .synth import token_file
from .workloads import MIB

CLIENTS, DEADLINE = 3, 600
_FIRST_PROMPT, _TURN, _REPLY, _TURNS = 200, 40, 8, 4


def converse(server: Served, client: int, stop: Event) -> int:
    """Says how many requests were answered."""
    for answered in count():
        if stop.is_set():
            break
        conversation, turn = divmod(answered, _TURNS)
        start = (CLIENTS * conversation + client) % 8000
        server.time([Ask(start, _FIRST_PROMPT + turn * _TURN, _REPLY)])
    return answered


def resize(server: Served, vram: str) -> float:
    started, kind = time.perf_counter(), {"Content-Type": "application/json"}
    with closing(HTTPConnection("127.0.0.1", server.port, timeout=DEADLINE)) as http:
        http.request("POST", "/v1/vram", json.dumps({"vram": vram}), kind)
        if (reply := http.getresponse()).status != 200:
            raise BenchmarkError(f"a resize to {vram} was refused: {reply.read().decode()}")
    return time.perf_counter() - started


def holdings(server: Served, card: Card | None) -> str:
    family = psutil.Process(server.pid).children(recursive=True)
    worker = max(family, key=lambda each: each.memory_info().rss)
    vram = f"{(card.used_by(worker.pid) or card.used()) / MIB:.0f} MiB of VRAM, " if card else ""
    return (
        f"process {worker.pid} has {vram}{worker.memory_info().rss / MIB:.0f} MiB of RAM,"
        f" {worker.num_threads()} threads and {worker.num_fds()} files"
    )


def measure(server: Served, card: Card | None, args: argparse.Namespace) -> None:
    stop, seconds, budgets = Event(), [], cycle(args.budgets)
    with ThreadPoolExecutor(CLIENTS) as pool:
        clients = [pool.submit(converse, server, client, stop) for client in range(CLIENTS)]
        try:
            for done in range(1, args.resizes + 1):
                seconds.append(resize(server, vram := next(budgets)))
                time.sleep(args.pause)
                if done % (5 * len(args.budgets)) == 0:
                    print(f"{done:4} resizes, at {vram}: {holdings(server, card)}", flush=True)
        finally:
            stop.set()
        answered = sum(client.result() for client in clients)
    print(f"All {answered} requests were answered. A resize takes {median(seconds):.2f} s.")


def main() -> None:
    parser = argparse.ArgumentParser("python -m benchmarks.resizes", description=__doc__)
    add = parser.add_argument
    add("model", type=Path, help="a synthetic file")
    add("--budgets", nargs="+", default=["8GiB", "6GiB", "16GiB", "12GiB"], help="taken in turn")
    add("--resizes", type=int, default=100)
    add("--pause", type=float, default=0.3, metavar="SECONDS", help="between them")
    add("--backend", default="cuda", help="only CUDA's VRAM is measured")
    args, flags = parser.parse_known_args()
    if args.resizes < 1 or args.pause < 0:
        parser.error("give at least 1 of --resizes, and a --pause of 0 or more")
    options = [args.model, "--backend", args.backend, "--vram", args.budgets[-1], "--park-ram", 0]
    card = Card() if args.backend == "cuda" else None
    with tempfile.TemporaryDirectory() as scratch:
        tokens = Path(shutil.copy(token_file(args.model), scratch))
        with serving([*options, "--parallel", CLIENTS, *flags], tokens, DEADLINE) as server:
            measure(server, card, args)


if __name__ == "__main__":
    try:
        main()
    except (BenchmarkError, OSError) as error:
        sys.exit(f"error: {error}")
