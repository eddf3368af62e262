import socket
from contextlib import ExitStack

import httpx2
import pytest

from esker.server.service import QueueFullError
from esker.server.waiting import FairQueue
from tests.server.asking import (
    ENDLESS,
    KEY,
    complete,
    frames_of,
    greedy,
    metric,
    streaming,
    text_of,
    wait_for_load,
)
from tests.server.server_rig import wait_until


@pytest.fixture
def slow(keyed):
    """An endless reply then holds its slot for minutes."""
    complete(keyed, "[[do:slow_down]]", max_tokens=1)
    yield keyed
    wait_for_load(keyed, 0)
    complete(keyed, "[[do:recover]]", max_tokens=1)


def send_raw(server, body):
    """From a client that takes in very little, and reads nothing."""
    request = httpx2.Request("POST", f"{server.url}/v1/completions", json=body)
    head = "".join(f"{k}: {v}\r\n" for k, v in {**request.headers, "x-api-key": KEY}.items())
    raw = socket.socket()
    raw.settimeout(60)
    raw.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 1024)
    raw.connect((request.url.host, request.url.port))
    raw.sendall(f"POST /v1/completions HTTP/1.1\r\n{head}\r\n".encode() + request.content)
    return raw


def test_clients_take_turns_within_bounds():
    queue = FairQueue(3)
    for name in ("a1", "a2", "a3", "b1", "c1", "b2"):
        queue.add(name[0], name)
    with pytest.raises(QueueFullError, match="3 of your requests"):
        queue.add("a", "a4")
    queue.remove("c", "c1")
    assert [queue.take() for _ in range(len(queue))] == ["a1", "b1", "a2", "b2", "a3"]
    for client in range(12):
        queue.add(client, client)
    with pytest.raises(QueueFullError, match="12 requests"):
        queue.add("newcomer", 0)


def test_a_flood_gets_429_and_does_not_starve_another_client(slow):
    with ExitStack() as stack:
        flood = [stack.enter_context(streaming(slow, "Go on", **ENDLESS)) for _ in range(4)]
        wait_for_load(slow, 2, 2)
        with streaming(slow, "Go on") as refused:
            assert refused.status_code == 429 and int(refused.headers["Retry-After"]) > 0
        assert slow.http.get("/slots", params={"fail_on_no_slot": 1}).status_code == 503
        with streaming(slow, "[[say:my turn]]", client="another") as other:
            flood[0].close()
            flood[1].close()  # in order of arrival, both slots would go to the flood for good
            assert "".join(map(text_of, frames_of(other))) == "my turn"


@pytest.mark.parametrize("stream", [False, True])
def test_work_stops_when_the_client_leaves(slow, stream):
    before = metric(slow, "replies_total", ending="cancelled")
    clients = []
    for load in ((1, 0), (2, 0), (2, 1)):
        clients.append(send_raw(slow, greedy("Go on", stream=stream, **ENDLESS)))
        wait_for_load(slow, *load)
    for load in ((2, 0), (1, 0), (0, 0)):
        clients.pop().close()
        wait_for_load(slow, *load)
    wait_until(lambda: metric(slow, "replies_total", ending="cancelled") == before + 3)
    assert not any(slot["is_processing"] for slot in slow.http.get("/slots").json())


def test_a_stop_string_frees_the_slot(slow):
    reply = complete(slow, "[[say:one two]]", stop="two", **ENDLESS)
    assert text_of(reply) == "one "
    wait_until(lambda: metric(slow, "requests_processing") == 0, 30)


def test_clients_that_stop_reading_hold_nobody_up(keyed):
    def sent():
        return keyed.log().count(" 600 generated")

    before, asked = sent(), len(keyed.prompts())
    wordy = greedy("Go on", stream=True, max_tokens=600, ignore_eos=True, logprobs=20)
    with send_raw(keyed, wordy), send_raw(keyed, wordy):
        wait_until(lambda: len(keyed.prompts()) == asked + 2)
        assert text_of(complete(keyed, "[[say:served]]")) == "served"
        wait_for_load(keyed, 0)
        assert sent() == before, "the sockets took it all, so nothing was held back"
    wait_until(lambda: sent() == before + 2)
