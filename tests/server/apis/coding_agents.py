"""The real Codex and Claude Code, with a home of their own and no traffic but to one server."""

import itertools
import json
import os
import shutil
import signal
import subprocess
import threading
from contextlib import suppress
from pathlib import Path

PACKAGES = {"codex": "@openai/codex@0.177.3", "claude": "@anthropic-ai/claude-code@2.1.358"}
INSTALLED = Path(__file__).parents[3] / ".cache" / "agents"
KEY = "not-a-real-key"
PATIENCE = 900


def install(program):
    folder = INSTALLED / PACKAGES[program].split("/")[1]
    if not (folder / "complete").exists():
        assert shutil.which("npm"), "These tests need Node.js 18 or later, with npm."
        command = ["npm", "install", "--no-audit", "--no-fund", "--no-package-lock"]
        subprocess.run([*command, "--prefix", folder, PACKAGES[program]], check=True, timeout=600)
        (folder / "complete").touch()
    return folder / "node_modules" / ".bin" / program


class Agent:
    """One process for the whole conversation, as at a terminal. It speaks in lines of JSON."""

    def __init__(self, folder):
        self.home, self.project = folder / "home", folder / "project"
        for each in (self.home, self.project, temporary := folder / "tmp"):
            each.mkdir(parents=True)
        self.environment = {"PATH": os.environ["PATH"], "HOME": self.home, "TMPDIR": temporary}

    def start(self, program, *arguments):
        self._process = subprocess.Popen(
            [install(program), *arguments],
            cwd=self.project,
            env=self.environment,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            text=True,
            start_new_session=True,
        )
        self._deadline = threading.Timer(PATIENCE, self._kill)
        self._deadline.daemon = True
        self._deadline.start()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self._deadline.cancel()
        self._kill()
        self._process.communicate()

    def send(self, **message):
        print(json.dumps(message), file=self._process.stdin, flush=True)

    def receive(self, is_awaited):
        for line in self._process.stdout:
            if is_awaited(message := json.loads(line)):
                return message
        raise AssertionError(f"{type(self).__name__} ended, or ran out of time")

    def _kill(self):
        with suppress(ProcessLookupError):
            os.killpg(self._process.pid, signal.SIGKILL)


class Codex(Agent):
    def __init__(self, folder, url, context, model="esker"):
        super().__init__(folder)
        self.environment |= {"CODEX_HOME": self.home, "ESKER_API_KEY": KEY}
        (self.home / "config.toml").write_text(f"""
            model = "{model}"
            model_provider = "esker"
            model_context_window = {context}
            web_search = "disabled"
            check_for_update_on_startup = false
            approval_policy = "never"
            sandbox_mode = "danger-full-access"  # its commands are the test's own
            analytics.enabled = false
            feedback.enabled = false
            otel.metrics_exporter = "none"

            [features]
            apps = false
            plugins = false
            remote_plugin = false
            daemon_auto_start = false
            daemon_updates = false

            [model_providers.esker]
            name = "esker"
            base_url = "{url}/v1"
            env_key = "ESKER_API_KEY"
            wire_api = "responses"
        """)
        self.start("codex", "app-server")
        self._ids = itertools.count()
        self._ask("initialize", clientInfo={"name": "tests", "version": "1"})
        self.send(method="initialized")
        self._thread = self._ask("thread/start")["thread"]["id"]

    def say(self, text):
        """Its answer, or else its error."""
        self._ask("turn/start", threadId=self._thread, input=[{"type": "text", "text": text}])
        return self._outcome()

    def compact(self):
        """As its /compact command does."""
        self._ask("thread/compact/start", threadId=self._thread)
        return self._outcome()

    def _outcome(self):
        answer = None
        while True:
            event = self.receive(lambda m: m.get("method") in ("item/completed", "turn/completed"))
            if turn := event["params"].get("turn"):
                return turn["error"]["message"] if turn["error"] else answer
            if (item := event["params"]["item"])["type"] == "agentMessage":
                answer = item["text"]

    def _ask(self, method, **params):
        self.send(id=(number := next(self._ids)), method=method, params=params)
        answer = self.receive(lambda message: message.get("id") == number)
        assert "result" in answer, answer
        return answer["result"]


class ClaudeCode(Agent):
    def __init__(self, folder, url, context, model="esker"):
        super().__init__(folder)
        self.environment |= {
            "ANTHROPIC_BASE_URL": url,
            "ANTHROPIC_AUTH_TOKEN": KEY,
            "ANTHROPIC_MODEL": model,
            "CLAUDE_CODE_MAX_CONTEXT_TOKENS": str(context),
            "API_TIMEOUT_MS": "3600000",
            "CLAUDE_STREAM_IDLE_TIMEOUT_MS": "1800000",
            "CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC": "1",
            "CLAUDE_CODE_DISABLE_OFFICIAL_MARKETPLACE_AUTOINSTALL": "1",
            "DISABLE_AUTOUPDATER": "1",
            "DISABLE_ERROR_REPORTING": "1",
            "DISABLE_TELEMETRY": "1",
        }
        formats = ["--input-format", "stream-json", "--output-format", "stream-json", "--verbose"]
        self.start("claude", "--print", *formats, "--allowedTools", "Write,Bash(cat:*)")

    def say(self, text):
        """Its answer, or else its error."""
        self.send(type="user", message={"role": "user", "content": text})
        return self.receive(lambda message: message["type"] == "result")["result"]
