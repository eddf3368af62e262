"""Joins a Ray cluster, and starts an actor on each of its nodes."""

import logging
import os
import socket
import time
from collections import Counter
from collections.abc import Iterator
from concurrent.futures import Future, wait
from contextlib import ExitStack, contextmanager
from threading import Thread

from esker.errors import DeviceError, UnavailableError
from esker.hooks import ClusterRequest, Node

log = logging.getLogger("esker.ray")

JOINING_SECONDS = 60
_ADVICE = "Start Ray on every PC with RAY_AUTH_MODE=token, and set that here too."


@contextmanager
def connected(request: ClusterRequest) -> Iterator[list[Node]]:
    if request.needs_token and os.environ.get("RAY_AUTH_MODE", "").lower() != "token":
        raise UnavailableError(f"Ray runs any code that it is sent. {_ADVICE}")
    _check_address(request.address)
    import ray

    from .actor import RayNode

    with ExitStack() as resources:
        if not ray.is_initialized():
            _join(request)
            resources.callback(ray.shutdown)
        alive = [each for each in ray.nodes() if each["Alive"]]  # type: ignore[no-untyped-call]
        alive.sort(key=lambda each: (each["NodeManagerAddress"], each["NodeManagerPort"]))
        seen, started = Counter[str](), []
        for each in alive:
            seen[address := each["NodeManagerAddress"]] += 1
            name = address + f"#{seen[address]}" * (seen[address] > 1)
            started.append(RayNode(name, each, request))
            resources.callback(started[-1].stop)

        nodes: list[Node] = []
        for node in started:
            try:
                if not node.has_token() and request.needs_token:
                    raise UnavailableError(f"The node {node.name} asks for no token. {_ADVICE}")
                nodes.append(node)
            except DeviceError as error:  # Ray takes a while to notice that one has gone
                log.warning("%s It is left out.", error)
        if not nodes:
            raise UnavailableError("No node can run esker. Install esker-ray on each.")
        yield nodes


def _check_address(address: str) -> None:
    """Ray itself would try for minutes, and takes some words as an order to start a cluster."""
    host, _, port = address.rpartition(":")
    if not (host and port.isdecimal() and int(port) < 1 << 16) or "/" in host:
        raise UnavailableError(f"{address!r} is no address. Write it like 192.168.1.10:6379.")
    try:
        socket.create_connection((host.strip("[]"), int(port)), timeout=10).close()
    except (OSError, UnicodeError) as error:
        raise UnavailableError(
            f"Nothing answers at {address} ({error}). Run `ray start --head` there."
        ) from error


def _join(request: ClusterRequest) -> None:
    """On a thread that can be left behind, since Ray takes no deadline."""
    import ray

    joined, deadline = Future[object](), time.monotonic() + JOINING_SECONDS

    def join() -> None:
        try:
            joined.set_result(ray.init(request.address, logging_level=logging.ERROR))
        except Exception as error:
            joined.set_exception(error)

    Thread(target=join, daemon=True).start()
    while wait([joined], 1).not_done and time.monotonic() < deadline:
        request.on_wait()
    problem = joined.exception(0) if joined.done() else f"no answer in {JOINING_SECONDS} s"
    if problem:
        raise UnavailableError(
            f"The cluster at {request.address} cannot be joined"
            f" ({(str(problem).strip() or repr(problem)).splitlines()[0][:200]})."
            " Check its token, and that this PC is one of its nodes."
        )
