"""schemathesis against a server of our own. The long form: python -m tests.server.fuzz 300"""

import subprocess
import sys
import tempfile

from tests.server.asking import KEY, metric
from tests.server.server_rig import serving


def fuzz(folder, examples, phases):
    """Returns its report, and how many replies the engine made for it."""
    with serving(folder, "--context", 2048, "--api-key", KEY) as server:
        server.http.headers["x-api-key"] = KEY
        command = [sys.executable, "-c", "from schemathesis.cli import schemathesis as s; s()"]
        command += ["run", f"{server.url}/openapi.json", "--header", f"x-api-key: {KEY}"]
        command += ["--checks", "not_a_server_error", "--phases", phases, "--seed", "1"]
        command += ["--max-examples", str(examples), "--suppress-health-check", "all"]
        command += ["--request-timeout", "120", "--generation-database", "none", "--no-color"]
        ended = subprocess.run(command, cwd=folder, capture_output=True, text=True, timeout=3600)
        assert ended.returncode == 0, ended.stdout + ended.stderr + _bugs(server)
        # A bug in the middle of a stream has the status 200.
        assert not _bugs(server) and metric(server, "engine_restarts_total") == 0, server.log()
        return ended.stdout, metric(server, "first_token_seconds_count")


def _bugs(server):
    return "".join(server.log().partition(" at:\n")[1:])[:5000]


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        print(*fuzz(scratch, int(sys.argv[1]), "examples,coverage,fuzzing,stateful"), "replies")
