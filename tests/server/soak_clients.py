"""The soak's requests. Each knows the one text that it may get."""

import json
from contextlib import suppress
from random import Random

import httpx2

import esker
from tests.server.asking import ENDLESS, greedy, slot_action
from tests.server.served_models import VOCABULARY
from tests.server.server_rig import wait_until

REPLY_TOKENS = 24
SYSTEM = "You are one of many, and all of you share these words. " * 3


class EngineLostError(Exception):
    pass


def _stories(model):
    """Prompts that share their beginnings, and their replies from an engine of our own."""
    draw = Random(0)
    tales = [[draw.randrange(1, VOCABULARY - 10) for _ in range(400)] for _ in range(8)]
    prompts = [tale[:length] for tale in tales for length in (40, 150, 290, 400)]
    with esker.load(model, backend="cpu", threads=1, context=512, chunk=128) as engine:
        replies = [engine.complete(p, max_tokens=REPLY_TOKENS, temperature=0).text for p in prompts]
    assert len(set(replies)) > len(replies) // 2, "so alike that a mix-up would not show"
    return list(zip(prompts, replies, strict=True))


def _piece(frame):
    """Of the answer, in a frame of any API."""
    if "error" in frame or frame.get("type") in ("error", "response.failed"):
        raise EngineLostError
    if frame.get("type") == "response.output_text.delta":
        return frame["delta"]
    if frame.get("type") == "content_block_delta":
        return frame["delta"].get("text", "")
    choices = frame.get("choices", ())
    return "".join(c.get("text") or c.get("delta", {}).get("content") or "" for c in choices)


def _whole(reply):
    if "choices" in reply:
        [choice] = reply["choices"]
        return choice["text"] if "text" in choice else choice["message"]["content"]
    blocks = reply["content"] if "content" in reply else reply["output"][-1]["content"]
    return "".join(block.get("text", "") for block in blocks)


class Clients:
    def __init__(self, server):
        self._server, self._http, self._stories = server, server.http, _stories(server.model)

    def ask(self, number, draw):
        """Says how it ended. A hang is httpx2's timeout, and a wrong text an assertion."""
        kinds = {self._story: 6, self._chat: 8, self._schema: 1, self._leave: 3}
        kinds |= {self._mistake: 1, self._slots: 1}
        [kind] = draw.choices(list(kinds), list(kinds.values()))
        try:
            kind(number, draw)
        except EngineLostError:
            wait_until(lambda: self._http.get("/health").is_success)
            return "failed"
        return kind.__name__.lstrip("_")

    def _expect(self, path, body, expected, draw):
        streams, text = draw.random() < 0.5, ""
        with self._http.stream("POST", path, json=body | {"stream": streams}) as response:
            _check(response, 200)
            for line in response.iter_lines() if streams else ():
                if line.startswith("data: {"):
                    text += _piece(json.loads(line.removeprefix("data: ")))
                    assert expected.startswith(text), (path, text, expected)
            text = text if streams else _whole(json.loads(response.read()))
        assert text == expected, (path, text, expected)

    def _story(self, number, draw):
        prompt, reply = draw.choice(self._stories)
        self._expect("/v1/completions", greedy(prompt, max_tokens=REPLY_TOKENS), reply, draw)

    def _chat(self, number, draw):
        said = f"Only for {number}: {draw.getrandbits(48):x} é"
        messages = [{"role": "user", "content": f"Talk {draw.randrange(6)}. " * 8}]
        for turn in range(draw.randrange(4)):
            messages += [
                {"role": role, "content": f"Turn {turn}"} for role in ("assistant", "user")
            ]
        messages[-1]["content"] += f"[[say:{said}]]"
        system = {"role": "system", "content": SYSTEM}
        bodies = {
            "/v1/chat/completions": {"messages": [system, *messages]},
            "/v1/messages": {"system": SYSTEM, "messages": messages, "max_tokens": 200},
            "/v1/responses": {"instructions": SYSTEM, "input": messages, "store": False},
        }
        path = draw.choice(list(bodies))
        self._expect(path, bodies[path] | {"model": "any"}, said, draw)

    def _schema(self, number, draw):
        body = greedy("A number:", max_tokens=99, json_schema={"const": 1000 + number})
        self._expect("/v1/completions", body, str(1000 + number), draw)

    def _leave(self, number, draw):
        body = greedy(draw.choice(self._stories)[0], **ENDLESS)
        if draw.random() < 0.5:
            with suppress(httpx2.TimeoutException):
                patience = httpx2.Timeout(60, read=draw.uniform(0.001, 0.05))
                _check(self._http.post("/v1/completions", json=body, timeout=patience), 200)
            return
        with self._http.stream("POST", "/v1/completions", json=body | {"stream": True}) as response:
            _check(response, 200)
            list(zip(range(draw.randrange(5)), response.iter_lines(), strict=False))

    def _mistake(self, number, draw):
        body = draw.choice([greedy([1] * 2000), greedy([VOCABULARY]), greedy(""), ["no object"]])
        _check(self._http.post("/v1/completions", json=body), 400)

    def _slots(self, number, draw):
        action, name = draw.choice(["save", "restore", "erase"]), f"talk-{draw.randrange(3)}"
        response = slot_action(self._server, draw.randrange(3), action, name)
        assert "damaged" not in response.text
        _check(response, 200, 400, 507)  # a slot may be busy or empty


def _check(response, *statuses):
    if response.status_code == 503:
        raise EngineLostError
    assert response.status_code in statuses, response.read()
