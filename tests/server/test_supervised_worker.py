import json
import signal
from concurrent.futures import ThreadPoolExecutor

import httpx2
import psutil
import pytest

from tests.server.asking import (
    ENDLESS,
    cached_of,
    complete,
    frames_of,
    greedy,
    streaming,
    text_of,
    wait_for_load,
    wait_for_restarts,
)
from tests.server.server_rig import is_gone, serving, wait_until

FLAGS = ("--parallel", 1, "--context", 16384)
HELD = "[[do:slow_down]]"


@pytest.fixture
def server(tmp_path):
    with serving(tmp_path, *FLAGS, "--stall-timeout", 2) as server:
        yield server


def plainly(server, prompt, **fields):
    return server.http.post("/v1/completions", json=greedy(prompt, **fields))


@pytest.mark.parametrize(
    ("number", "cause"),
    [
        (signal.SIGKILL, "was killed"),
        pytest.param(signal.SIGUSR1, "crashed", marks=pytest.mark.slow),
        pytest.param(signal.SIGSTOP, "made no progress for 2 s", marks=pytest.mark.slow),
    ],
)
def test_open_requests_get_an_error_and_a_new_worker_serves(server, number, cause):
    before, worker = complete(server, "Once upon"), server.worker
    with ThreadPoolExecutor() as pool, streaming(server, HELD, **ENDLESS) as running:
        queued = pool.submit(plainly, server, "Next")
        wait_for_load(server, 1, 1)
        worker.send_signal(number)
        assert cause in list(frames_of(running))[-1]["error"]["message"]
        assert queued.result().status_code == 503 and cause in queued.result().text
    health = server.http.get("/health")
    assert health.status_code == 503 and "starting again" in health.text
    assert "Retry-After" in plainly(server, "Too soon").headers
    wait_for_restarts(server, 1)
    assert not worker.is_running()
    assert text_of(complete(server, "Once upon")) == text_of(before)


@pytest.mark.slow
def test_slow_work_is_no_stall_but_a_deadlock_and_an_idle_freeze_are(server):
    assert text_of(complete(server, "[[do:compute_for_long]][[say:done]]")) == "done"
    with ThreadPoolExecutor() as pool:
        stuck = pool.submit(plainly, server, "[[do:deadlock]]")
        wait_for_load(server, 1)
        assert server.http.get("/slots").status_code == stuck.result().status_code == 503
    wait_for_restarts(server, 1)
    server.worker.suspend()
    wait_until(lambda: server.http.get("/health").status_code == 503)
    wait_for_restarts(server, 2)


@pytest.mark.slow
def test_repeated_device_faults_stop_the_server_and_name_the_card(server):
    for restarts in range(3):
        wait_for_restarts(server, restarts)
        worker, failed = server.worker, plainly(server, "[[do:fail_the_device]]")
        assert failed.status_code == 503 and "layer 0" in failed.text
    assert server.process.wait(60) == 1 and not worker.is_running()
    assert server.log().splitlines()[-1].startswith("esker: cpu:0 (")
    assert "has failed 3 times" in server.log().splitlines()[-1]


@pytest.mark.slow
def test_a_model_that_was_replaced_is_not_served_with_the_old_tokenizer(server):
    server.model.touch()
    server.worker.kill()
    assert server.process.wait(60) == 1 and "has changed" in server.log()


@pytest.mark.parametrize(
    "number", [signal.SIGTERM, pytest.param(signal.SIGINT, marks=pytest.mark.slow)]
)
def test_a_signal_drains_and_parks_and_leaves_nothing(tmp_path, number):
    story = "A long story, and more of it. " * 20
    trace = tmp_path / "trace.json"
    with serving(tmp_path, *FLAGS, "--trace", trace) as server:
        worker = server.worker
        with streaming(server, story + HELD, max_tokens=100, ignore_eos=True) as running:
            for process in (server.front, worker):  # as a service manager does
                process.send_signal(number)
            wait_until(lambda: server.http.get("/health").status_code == 503)
            assert plainly(server, "Too late").status_code == 503
            assert list(frames_of(running))[-1]["choices"][0]["finish_reason"] == "length"
        assert server.process.wait(60) == 0 and not worker.is_running()
        assert "Traceback" not in server.log()
    assert sum(event["ph"] == "X" for event in json.loads(trace.read_bytes())) > 100
    with serving(tmp_path, *FLAGS, model=server.model) as again:
        reply = complete(again, story + "And then")
        assert cached_of(reply) > 0.9 * reply["usage"]["prompt_tokens"]


@pytest.mark.slow
@pytest.mark.parametrize("signals", [1, 2])
def test_the_drain_is_bounded(server, signals):
    with streaming(server, HELD, **ENDLESS) as running:
        server.process.terminate()
        wait_until(lambda: "Stopping" in server.log())
        if signals == 2:
            server.process.terminate()
        assert "stopping" in list(frames_of(running))[-1]["error"]["message"]
    assert server.process.wait(60) == 0


@pytest.mark.slow
def test_a_frozen_worker_does_not_keep_the_server_from_stopping(server):
    (worker := server.worker).suspend()
    assert server.stop() == 1 and not worker.is_running()
    assert "may not be saved" in server.log()


@pytest.mark.parametrize("prompt", ["[[do:deadlock]]", pytest.param(HELD, marks=pytest.mark.slow)])
def test_a_killed_front_takes_its_worker_along(tmp_path, prompt):
    with serving(tmp_path, *FLAGS) as server, streaming(server, prompt, **ENDLESS):
        worker = server.worker
        server.process.kill()
        wait_until(lambda: is_gone(worker), 30)


@pytest.mark.slow
def test_a_loading_server_says_so_and_can_be_stopped(tmp_path):
    with serving(tmp_path, *FLAGS, patience=0) as server:
        worker = wait_until(lambda: server.worker)
        worker.suspend()
        [port] = [
            c.laddr.port for c in server.front.net_connections() if c.status == psutil.CONN_LISTEN
        ]
        with httpx2.Client(
            base_url=f"http://127.0.0.1:{port}", trust_env=False, timeout=60
        ) as http:
            loading = {"code": 503, "message": "Loading model", "type": "unavailable_error"}
            assert http.get("/health").json() == {"error": loading}
            for path in ("/props", "/slots", "/v1/models"):
                assert http.get(path).status_code == 503
        assert server.stop() == 0 and not worker.is_running()
