"""Short ways to ask a server for things."""

import json
from contextlib import contextmanager

from prometheus_client.parser import text_string_to_metric_families

from tests.server.server_rig import wait_until

KEY = "sk-Zq7-not-for-print"
ENDLESS = {"max_tokens": 1 << 30, "ignore_eos": True}


def greedy(prompt, **fields):
    return {"model": "any", "prompt": prompt, "temperature": 0, "max_tokens": 16, **fields}


def complete(server, prompt, **fields):
    response = server.http.post("/v1/completions", json=greedy(prompt, **fields))
    assert response.status_code == 200, response.text
    return response.json()


def text_of(completion):
    return completion["choices"][0]["text"]


def cached_of(completion):
    return completion["usage"]["prompt_tokens_details"]["cached_tokens"]


@contextmanager
def streaming(server, prompt, client="one", **fields):
    """Yields once the request has its place in the queue. Leaving the block disconnects."""
    body, headers = greedy(prompt, stream=True, **fields), {"User-Agent": client}
    with server.http.stream("POST", "/v1/completions", json=body, headers=headers) as response:
        yield response


def frames_of(response):
    for line in response.iter_lines():
        if line.startswith("data: {"):
            yield json.loads(line.removeprefix("data: "))


def slot_action(server, slot, action, name=None):
    return server.http.post(
        f"/slots/{slot}", params={"action": action}, json={"filename": name or ""}
    )


def fullest_slot(server):
    return max(server.http.get("/slots").json(), key=lambda slot: slot["n_prompt_tokens"])["id"]


def metric(server, name, **labels):
    families = text_string_to_metric_families(server.http.get("/metrics").text)
    samples = (sample for family in families for sample in family.samples)
    return sum(s.value for s in samples if s.name == f"esker_{name}" and s.labels == labels)


def wait_for_load(server, running, waiting=0):
    def load():
        return metric(server, "requests_processing"), metric(server, "requests_deferred")

    wait_until(lambda: load() == (running, waiting))


def wait_for_restarts(server, count):
    wait_until(lambda: metric(server, "engine_restarts_total") == count)
    assert server.http.get("/health").json() == {"status": "ok"}
