"""Mixed requests from several clients, while the engine is killed, frozen and denied its disk.

The long form: python -m tests.server.soak 1000
"""

import signal
import sys
import tempfile
import time
import zipfile
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from random import Random

import psutil

from tests.server.asking import complete, fullest_slot, metric, slot_action, wait_for_load
from tests.server.served_models import tiny_model
from tests.server.server_rig import serving, wait_until
from tests.server.soak_clients import Clients

CLIENTS = 6
MOST_GROWTH = 4 << 20
FLAGS = ["--parallel", 3, "--context", 1024, "--chunk", 128, "--stall-timeout", 2]
FLAGS += ["--park-ram", "2MiB", "--park-disk", "16MiB"]  # all of which the clients outgrow
KEPT = [7, 8, 9] * 40


class Soak:
    def __init__(self, server):
        self.server, self.clients = server, Clients(server)
        self.outcomes, self._sent = Counter(), 0

    @contextmanager
    def traffic(self, count):
        """The block runs amid these requests."""
        numbers, self._sent = range(self._sent, self._sent + count), self._sent + count
        with ThreadPoolExecutor(CLIENTS) as pool:
            outcomes = pool.map(lambda number: self.clients.ask(number, Random(number)), numbers)
            yield
            self.outcomes.update(outcomes)

    def calm(self, count):
        failures = self.outcomes["failed"]
        with self.traffic(count):
            pass
        assert self.outcomes["failed"] == failures, "a request failed with no fault about"
        wait_for_load(self.server, 0)

    def survive(self, fault, count):
        restarts = metric(self.server, "engine_restarts_total")
        with self.traffic(count):
            wait_until(lambda: metric(self.server, "requests_processing"))
            fault()
        wait_until(lambda: metric(self.server, "engine_restarts_total") == restarts + 1)

    def die_in_a_save(self):
        self.server.http.post(
            "/v1/completions", json={"prompt": "[[do:die_in_a_save]]", "max_tokens": 1}
        )
        wait_until(lambda: self.save("kept").status_code == 503)

    def save(self, name):
        slots = self.server.http.get("/slots")
        if not slots.is_success:
            return slots
        fullest = max(slots.json(), key=lambda slot: slot["n_prompt_tokens"])
        return slot_action(self.server, fullest["id"], "save", name)

    def fill_the_disk(self, count):
        """The kernel then cuts every write short, as a full disk does."""
        worker = self.server.worker
        limits = worker.rlimit(psutil.RLIMIT_FSIZE)
        worker.rlimit(psutil.RLIMIT_FSIZE, (4096, limits[1]))
        self.calm(count)
        complete(self.server, "Something else", max_tokens=1)
        assert self.save("kept").status_code == 507
        worker.rlimit(psutil.RLIMIT_FSIZE, limits)

    def footprint(self):
        time.sleep(0.5)  # for the last files and log lines
        processes = {"front": self.server.front, "worker": self.server.worker}
        return {name: each.memory_info().rss for name, each in processes.items()}


def soak(folder, requests):
    with serving(folder, *FLAGS, model=tiny_model(folder, "recurrent")) as server:
        run, tenth = Soak(server), requests // 10
        complete(server, KEPT, max_tokens=1)
        assert slot_action(server, fullest_slot(server), "save", "kept").is_success
        kept = (server.home / "saved" / "kept").read_bytes()

        run.survive(server.worker.kill, tenth)
        run.survive(lambda: server.worker.send_signal(signal.SIGSTOP), tenth)
        run.survive(run.die_in_a_save, tenth)
        run.fill_the_disk(tenth)
        run.calm(2 * tenth)
        before = run.footprint()
        run.calm(requests - 6 * tenth)
        growth = {name: nbytes - before[name] for name, nbytes in run.footprint().items()}

        assert (server.home / "saved" / "kept").read_bytes() == kept
        for path in (server.home / "saved").glob("[!.]*"):
            assert slot_action(server, 0, "restore", path.name).is_success
        assert server.stop() == 0
        parked = list((server.home / "conversations").glob("*.npz"))
        for path in parked:
            with zipfile.ZipFile(path) as file:
                assert file.testzip() is None
        assert parked and not any(
            word in server.log() for word in ("damaged", "unexpected", " at:")
        )
        assert run.outcomes["failed"], "the faults met no request"
        assert max(growth.values()) < MOST_GROWTH, growth
        return {"outcomes": dict(run.outcomes), "growth": growth, "parked": len(parked)}


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        print(soak(scratch, int(sys.argv[1])))
