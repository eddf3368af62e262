"""/v1/vram, /load, /unload and --idle-unload, on a stand-in card with the CPU's kernels."""

from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.server.asking import ENDLESS, cached_of, complete, metric, streaming, text_of
from tests.server.asking import wait_for_load as wait_for_requests
from tests.server.server_rig import is_gone, serving, serving_on_a_card, wait_until

MIB = 1 << 20
STORY = "Once upon a time, " * 20


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    flags = ["--context", 2048, "--parallel", 2]
    with serving_on_a_card(tmp_path_factory.mktemp("card"), *flags) as server:
        yield server


def set_vram(server, size, **fields):
    return server.http.post("/v1/vram", json={"vram": size, **fields})


def test_replies_go_on_while_the_budget_changes(server):
    def ask(number):
        return text_of(complete(server, f"{number} {STORY}", max_tokens=60, ignore_eos=True))

    expected, sizes = [*map(ask, range(4))], set()
    with ThreadPoolExecutor(4) as pool:
        replies = [pool.submit(ask, number) for number in range(4)]
        for mebibytes in (8, 64, 9, 12, 8):
            [card] = set_vram(server, f"{mebibytes}MiB").json()["cards"]
            assert card["bytes"] <= card["budget"] == mebibytes * MIB
            sizes.add(card["bytes"])
    assert [each.result() for each in replies] == expected and len(sizes) > 2
    assert server.http.get("/v1/vram").json()["cards"] == [card]


@pytest.mark.parametrize(
    ("body", "words"),
    [
        ({"vram": "1MiB"}, "needs at least"),
        ({"vram": "900TiB"}, "can give only"),
        ({"vram": 12}, "vram: Value error, 12 has no unit"),
        ({}, "vram: Field required"),
        ([], "Send a JSON object, with Content-Type"),
        ({"vram": "8MiB", "device": "cuda:0"}, "only faulty:0"),
        ({"vram": "auto", "device": "faulty:0"}, "every card"),
        ({"vram": "8MiB", "card": 0}, "card"),
    ],
)
def test_a_refusal_says_why_and_changes_nothing(server, body, words):
    before, response = server.http.get("/v1/vram").json(), server.http.post("/v1/vram", json=body)
    assert response.status_code == 400 and words in response.json()["error"]["message"]
    assert server.http.get("/v1/vram").json() == before


def test_a_conversation_and_a_budget_outlast_an_unload(server):
    first, worker = complete(server, STORY), server.worker
    with streaming(server, "On and on", **ENDLESS):
        wait_for_requests(server, 1)
        assert "Requests are open" in server.http.post("/unload").text
    wait_for_requests(server, 0)
    assert set_vram(server, "10MiB").is_success

    assert server.http.post("/unload").json()["loaded"] is False
    assert is_gone(worker) and server.http.get("/props").json()["is_sleeping"]
    assert server.http.get("/health").is_success and server.http.get("/slots").json() == []
    assert server.worker is None

    again = complete(server, STORY)
    assert text_of(again) == text_of(first)
    assert cached_of(again) == again["usage"]["prompt_tokens"] - 1
    assert server.http.get("/v1/vram").json()["cards"][0]["budget"] == 10 * MIB


def test_a_load_that_fails_leaves_it_unloaded(server):
    before = server.http.post("/unload").json()
    failed = set_vram(server, "1MiB")
    assert failed.status_code == 503 and "needs at least" in failed.text
    assert server.http.get("/props").json()["is_sleeping"]
    assert server.http.post("/load").json()["cards"] == before["cards"]
    server.http.post("/unload")
    loaded = set_vram(server, "11MiB").json()
    assert loaded["loaded"] and loaded["cards"][0]["budget"] == 11 * MIB
    assert metric(server, "engine_restarts_total") == 0


def test_an_idle_server_unloads_and_still_stops_cleanly(tmp_path):
    with serving(tmp_path, "--idle-unload", 1, "--context", 2048) as server:
        assert "No card is in use" in set_vram(server, "8GiB").text
        complete(server, STORY)
        wait_until(lambda: server.worker is None)
        assert server.stop() == 0
        assert list((server.home / "conversations").iterdir())
