"""The real Codex and Claude Code, on a Qwen-style template with scripted replies."""

import re
from collections import deque
from itertools import pairwise

import pytest

from tests.server.apis.coding_agents import ClaudeCode, Codex
from tests.server.apis.wire import call, thinking
from tests.server.server_rig import serving, wait_until

pytestmark = pytest.mark.slow

SUMMARY = "Some notes were read."
_ASKS_FOR_SUMMARY = re.compile("handoff summary|<summary> block")
_LOGGED = re.compile(r"(\d+) prompt tokens(?: \((\d+) cached\))?")
_LONG = 4000
_THINK = 3  # the tokens that open a reply, which later turns leave out


class Conversation:
    def __init__(self, server, agent):
        self.server, self.agent, self.summaries = server, agent, 0
        self._replies = deque()
        server.answer_with(self._reply)

    def turn(self, *calls):
        """The model makes these calls, and then answers. Returns what the agent reports."""
        self._replies = deque(thinking("I go on.", reply) for reply in (*calls, "Done."))
        self._first = len(self.server.prompts())
        return self.agent.say("Please go on.")

    def prompts(self):
        return self.server.prompts()[self._first :]

    def sizes(self):
        """The tokens in each of the turn's prompts, and how many of them were cached."""
        count = len(self.server.prompts())
        wait_until(lambda: len(_LOGGED.findall(self.server.log())) == count)
        found = _LOGGED.findall(self.server.log())[self._first :]
        return [(int(tokens), int(cached or 0)) for tokens, cached in found]

    def check_reuse(self, opening):
        """Each call's result is all that is read. Returns the size of the turn's first prompt."""
        sizes = self.sizes()
        assert sizes[0][1] >= opening - _THINK
        for (before, _), (_, cached) in pairwise(sizes):
            assert cached > before
        return sizes[0][0]

    def note(self, name, size):
        path = self.agent.project / name
        path.write_text(f"{name} begins\n" + ("z" * 99 + "\n") * (size // 100))
        return path

    def _reply(self, prompt):
        if _ASKS_FOR_SUMMARY.search(prompt.rpartition("<|im_start|>user")[2]):
            self.summaries += 1
            return f"<summary>{SUMMARY}</summary>"
        return self._replies.popleft()


def talk_past_the_context(chat, read, context):
    opening = 0
    for turn in range(3):
        names = [f"{turn}a", f"{turn}b"]
        assert chat.turn(*(read(chat.note(name, 100)) for name in names)) == "Done."
        assert all(f"{name} begins" in chat.prompts()[-1] for name in names)
        opening = chat.check_reuse(opening)
    assert chat.summaries == 0

    for number in range((context - opening) // _LONG + 1):
        assert chat.turn(read(chat.note(f"long{number}", _LONG))) == "Done."
        if chat.summaries:
            break
    assert chat.summaries > 0
    assert SUMMARY in chat.prompts()[-1]
    assert chat.sizes()[-1][1] > opening // 2  # the instructions and tools are still kept

    assert chat.turn(read(chat.note("last", 100))) == "Done."
    assert "last begins" in chat.prompts()[-1]
    chat.check_reuse(opening // 2)


def cat(path):
    return call("exec_command", cmd=f"cat {path.name}")


def test_codex_reuses_its_prefix_and_compacts_when_it_counts_the_context_full(tmp_path):
    with (
        serving(tmp_path, "--context", 48000) as server,
        Codex(tmp_path / "codex", server.url, 48000) as codex,
    ):
        chat = Conversation(server, codex)
        talk_past_the_context(chat, cat, 48000)


def test_codex_patches_searches_and_recovers_from_a_prompt_that_is_too_long(tmp_path):
    """A name that Codex knows gets it to send a custom tool and a tool search."""
    with (
        serving(tmp_path, "--context", 33000) as server,
        Codex(tmp_path / "codex", server.url, 200_000, model="gpt-5.5") as codex,
    ):
        chat = Conversation(server, codex)
        patch = "*** Begin Patch\n*** Add File: made\n+hello\n*** End Patch"
        search = call("tool_search", query="get goal", limit=1)
        assert (
            chat.turn(call("apply_patch", input=patch), search, call("goals.get_goal")) == "Done."
        )
        assert (codex.project / "made").read_text() == "hello\n"
        assert '"name": "goals.get_goal"' in chat.prompts()[-2]
        assert '{"goal":null' in chat.prompts()[-1]
        chat.check_reuse(0)

        # Even the request for a summary is too long, until Codex has cut it down.
        assert "ran out of room" in chat.turn(cat(chat.note("huge", 15000)))
        codex.compact()
        assert chat.turn() == "Done."
        assert SUMMARY in chat.prompts()[-1]


def test_claude_code_reuses_its_prefix_and_compacts_on_our_error(tmp_path):
    with (
        serving(tmp_path, "--context", 61000) as server,
        ClaudeCode(tmp_path / "claude", server.url, 200_000) as claude,
    ):
        chat = Conversation(server, claude)
        writes = [call("Write", file_path=claude.project / name, content=name) for name in "ab"]
        search = call("ToolSearch", query="select:CronList", max_results=1)
        assert chat.turn("\n".join(writes), search, call("CronList")) == "Done."
        assert [(claude.project / name).read_text() for name in "ab"] == ["a", "b"]
        assert '"name": "CronList"' in chat.prompts()[-2]
        assert "No scheduled jobs" in chat.prompts()[-1]
        chat.check_reuse(0)

        talk_past_the_context(chat, lambda path: call("Bash", command=f"cat {path.name}"), 61000)
        assert "POST /v1/messages 400" in server.log()
