"""The real Codex and Claude Code, with a home of their own and no traffic but to one server."""

import json
import os
import shutil
import signal
import subprocess
from contextlib import suppress
from pathlib import Path

PACKAGES = {"codex": "@openai/codex@0.177.3", "claude": "@anthropic-ai/claude-code@2.1.358"}
INSTALLED = Path(__file__).parents[3] / ".cache" / "agents"
KEY = "not-a-real-key"


def install(program):
    folder = INSTALLED / PACKAGES[program].split("/")[1]
    if not (folder / "complete").exists():
        assert shutil.which("npm"), "These tests need Node.js 18 or later, with npm."
        command = ["npm", "install", "--no-audit", "--no-fund", "--no-package-lock"]
        subprocess.run([*command, "--prefix", folder, PACKAGES[program]], check=True, timeout=600)
        (folder / "complete").touch()
    return folder / "node_modules" / ".bin" / program


class Agent:
    program = None

    def __init__(self, folder):
        self.home, self.project = folder / "home", folder / "project"
        for each in (self.home, self.project, temporary := folder / "tmp"):
            each.mkdir(parents=True)
        self.environment = {"PATH": os.environ["PATH"], "HOME": self.home, "TMPDIR": temporary}
        self.has_begun = False

    def run(self, *arguments):
        """Its exit status, and the JSON lines that it printed."""
        process = subprocess.Popen(
            [install(self.program), *arguments],
            cwd=self.project,
            env=self.environment,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            text=True,
            start_new_session=True,
        )
        try:
            output, _ = process.communicate(timeout=600)
        finally:
            with suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)
        self.has_begun = True
        return process.returncode, [json.loads(line) for line in output.splitlines()]


class Codex(Agent):
    program = "codex"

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

    def say(self, text):
        """Its answer, or else its error."""
        resume = ["resume", "--last"] if self.has_begun else []
        status, self.events = self.run("exec", *resume, "--json", "--skip-git-repo-check", text)
        if status:
            return self.events[-1]["error"]["message"]
        items = [event["item"] for event in self.events if event["type"] == "item.completed"]
        return [item["text"] for item in items if item["type"] == "agent_message"][-1]


class ClaudeCode(Agent):
    program = "claude"

    def __init__(self, folder, url, context, model="esker"):
        super().__init__(folder)
        self.environment |= {
            "ANTHROPIC_BASE_URL": url,
            "ANTHROPIC_AUTH_TOKEN": KEY,
            "ANTHROPIC_MODEL": model,
            "CLAUDE_CODE_MAX_CONTEXT_TOKENS": str(context),
            "CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC": "1",
            "CLAUDE_CODE_DISABLE_OFFICIAL_MARKETPLACE_AUTOINSTALL": "1",
            "DISABLE_AUTOUPDATER": "1",
            "DISABLE_ERROR_REPORTING": "1",
            "DISABLE_TELEMETRY": "1",
        }

    def say(self, text):
        """Its answer, or else its error."""
        _, self.events = self.run(
            *("--print", text, "--output-format", "stream-json", "--verbose"),
            *("--allowedTools", "Read,Write"),
            *(["--continue"] if self.has_begun else []),
        )
        return self.events[-1]["result"]
