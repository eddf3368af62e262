"""An agent's conversation on SYCL, with host KV, two slots, a save and a restore."""

from concurrent.futures import ThreadPoolExecutor

import anthropic
import pytest

from tests.server.apis.wire import WEATHER, anthropic_for, call, thinking, user
from tests.server.asking import fullest_slot, slot_action
from tests.server.served_models import tiny_model
from tests.server.server_rig import serving

pytestmark = pytest.mark.slow

CONTEXT = 2048
REPLY_HEADER = 13  # tokens; a recurrent model goes back to the start of the turn that changed
FLAGS = ["--backend", "sycl", "--kv-place", "host", "--parallel", 2, "--context", CONTEXT]
FLAGS += ["--park-ram", 0, "--park-disk", 0]
COMMON = {
    "model": "any",
    "system": "You look up the weather.",
    "tools": [{"name": "weather", "input_schema": WEATHER["parameters"]}],
    "thinking": {"type": "adaptive"},
}


def reply_to(prompt):
    if prompt.rpartition("<|im_start|>user\n")[2].startswith("Look"):
        return thinking("I look.", call("weather", city="Oslo"))
    return thinking("I have it.", "Sunny.") if "sun\n</tool_response>" in prompt[-80:] else None


def ask(client, messages, limit=200):
    greedy = {"temperature": 0, "ignore_eos": limit < 200}
    with client.messages.stream(
        messages=messages, max_tokens=limit, extra_body=greedy, **COMMON
    ) as stream:
        return stream.get_final_message()


def size(reply):
    return reply.usage.input_tokens + reply.usage.cache_read_input_tokens


def converse(client, place, turns):
    messages, opening = [], 0
    for _ in range(turns):
        messages.append(user(f"Look {place}."))
        first = ask(client, messages)
        assert first.usage.cache_read_input_tokens >= opening - REPLY_HEADER
        made = first.content[-1]
        assert made.input == {"city": "Oslo"}
        result = {"type": "tool_result", "tool_use_id": made.id, "content": "sun"}
        messages += [{"role": "assistant", "content": first.content}, user([result])]
        last = ask(client, messages)
        assert last.usage.cache_read_input_tokens > size(first)
        assert last.content[-1].text == "Sunny."
        messages.append({"role": "assistant", "content": last.content})
        opening = size(first)
    return messages


def test_two_conversations_a_save_and_a_restore(tmp_path):
    model = tiny_model(tmp_path, "recurrent")
    with (
        serving(tmp_path, *FLAGS, model=model, patience=900) as server,
        anthropic_for(server) as client,
    ):
        assert "on sycl" in server.log()
        server.answer_with(reply_to)
        with ThreadPoolExecutor(2) as pool:
            longer, _ = pool.map(converse, [client] * 2, ["north", "south"], [3, 2])

        question = [*longer, user("Say anything.")]  # unscripted, so its text shows the state
        before = ask(client, question, 16)
        assert slot_action(server, fullest_slot(server), "save", "talk").is_success
        for slot in (0, 1):
            assert slot_action(server, slot, "erase").is_success
        cold = ask(client, question, 16)
        for slot in (0, 1):
            assert slot_action(server, slot, "erase").is_success
        assert slot_action(server, 1, "restore", "talk").is_success
        restored = ask(client, question, 16)
        assert cold.usage.cache_read_input_tokens == 0
        assert restored.usage.input_tokens <= 32
        assert restored.to_dict()["content"] == before.to_dict()["content"] != []

        with pytest.raises(anthropic.BadRequestError, match="prompt is too long"):
            ask(client, [*longer, user("z" * CONTEXT)])
        converse(client, "again, after a summary", 1)
