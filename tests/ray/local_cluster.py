"""Ray nodes on loopback, with no dashboard and no usage reports."""

import json
import os
import secrets
import subprocess
import sys
import tempfile
from contextlib import contextmanager, suppress
from pathlib import Path
from unittest import mock

import psutil
import pytest

from tests.server.server_rig import ROOT, wait_until


def _run_nodes(count, folder):
    from ray.cluster_utils import Cluster

    # Even with no dashboard and no reports, that process asks the clouds' metadata servers where it
    # is, and tells Ray's makers that reports are off.
    mock.patch("ray._private.node.Node.start_api_server").start()
    cluster = Cluster(enable_token_auth=os.environ["RAY_AUTH_MODE"] == "token")
    options = {"num_cpus": 0, "num_gpus": 0, "object_store_memory": 10**8}
    options |= {"node_ip_address": "127.0.0.1", "include_dashboard": False, "no_monitor": True}
    nodes = [cluster.add_node(**options) for _ in range(count)]
    raylets = [node.all_processes["raylet"][0].process.pid for node in nodes]
    (folder / "partial").write_text(json.dumps([cluster.address, raylets]))
    (folder / "partial").rename(folder / "ready")
    sys.stdin.read()


def kill_with_children(process):
    with suppress(psutil.NoSuchProcess):
        for each in (*process.children(recursive=True), process):
            with suppress(psutil.NoSuchProcess):
                each.kill()


def actor_of(raylet):
    [actor] = (each for each in raylet.children() if "_Holder" in " ".join(each.cmdline()))
    return actor


@contextmanager
def local_cluster(nodes, *, token=True):
    """Yields its address, and each node's process. The folder is short, for Ray's sockets."""
    with tempfile.TemporaryDirectory() as folder, pytest.MonkeyPatch.context() as patch:
        patch.setenv("RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER", "0")  # which keeps it to loopback
        patch.setenv("RAY_USAGE_STATS_ENABLED", "0")
        patch.setenv("RAY_AUTH_MODE", "token" if token else "disabled")
        patch.setenv("RAY_AUTH_TOKEN", secrets.token_hex(16) if token else "")
        patch.setenv("RAY_TMPDIR", folder)
        command = [sys.executable, "-m", __name__, str(nodes), folder]
        environment = os.environ | {"HOME": folder}
        with psutil.Popen(command, cwd=ROOT, env=environment, stdin=subprocess.PIPE) as owner:
            try:
                wait_until(lambda: Path(folder, "ready").exists() or owner.poll() is not None)
                address, raylets = json.loads(Path(folder, "ready").read_text())
                yield address, [*map(psutil.Process, raylets)]
            finally:
                kill_with_children(owner)


if __name__ == "__main__":
    _run_nodes(int(sys.argv[1]), Path(sys.argv[2]))
