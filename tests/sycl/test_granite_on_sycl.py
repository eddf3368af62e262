import json
import os
import subprocess
import sys

import pytest


@pytest.fixture
def ask(granite, granite_home):
    def ask(*options):
        command = [sys.executable, "-m", "esker", "run", granite, "--json", "--temperature", "0"]
        command += ["-n", "9", "-p", "What is the capital of France?", *options]
        variables = {k: v for k, v in os.environ.items() if not k.startswith(("OCL_", "ONEAPI_"))}
        result = subprocess.run(
            command,
            env=variables | {"ESKER_HOME": granite_home},
            capture_output=True,
            text=True,
            timeout=900,
        )
        assert result.returncode == 0, result.stderr[-2000:]
        reply = json.loads(result.stdout)
        assert "Paris" in reply["text"]
        return reply

    return ask


def test_granite_answers_with_every_expert_on_the_device(ask):
    reply = ask("--backend", "sycl", "--vram", "3GiB")
    assert reply["backend"] == "sycl"
    assert reply["experts"]["hit"] > reply["experts"]["cpu"] == 0


def test_granite_answers_with_hits_copies_and_misses(ask):
    reply = ask("--backend", "sycl", "--vram", "300MiB")
    assert reply["backend"] == "sycl"
    assert min(reply["experts"][road] for road in ("hit", "copied", "cpu")) > 0
