"""An actor on one node, and the caller's side of it."""

import os
import pickle
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import ray
from ray.exceptions import GetTimeoutError, RayError
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from esker.errors import DeviceError
from esker.hooks import ClusterRequest

SILENT_SECONDS = 20.0
"""A node that answers no ping for this long is lost."""
STARTING_SECONDS = 120.0
LONGEST_CALL_SECONDS = 7200.0
_PING_SECONDS = 1.0


class _Holder:
    """One thread does the work, as drivers want, and another answers pings meanwhile."""

    def __init__(self, create: Callable[[], object]) -> None:
        self._thread = ThreadPoolExecutor(1)
        self._held = self._thread.submit(create).result()

    def has_token(self) -> bool:
        return os.environ.get("RAY_AUTH_MODE", "").lower() == "token"

    def call(self, message: bytes) -> bytes:
        """As bytes, since Ray would hand arrays over as read-only views of its own store."""
        method, arguments = pickle.loads(message)
        outcome = self._thread.submit(getattr(self._held, method), *arguments)
        error = outcome.exception()
        return pickle.dumps((error, None if error else outcome.result()))


class RayNode:
    def __init__(self, name: str, described: dict[str, Any], request: ClusterRequest) -> None:
        self.name, self._on_wait, self._loss = name, request.on_wait, ""
        holder: Any = ray.remote(_Holder)
        self._actor = holder.options(
            num_cpus=0,
            num_gpus=described["Resources"].get("GPU", 0),  # or Ray hides them
            max_concurrency=2,
            scheduling_strategy=NodeAffinitySchedulingStrategy(described["NodeID"], soft=False),
        ).remote(request.create)

    def has_token(self) -> bool:
        """Also waits for it to start."""
        return bool(self._await(self._actor.has_token.remote(), STARTING_SECONDS))

    def call(self, method: str, *arguments: Any) -> Any:
        if self._loss:
            raise DeviceError(self._loss)
        pending = self._actor.call.remote(pickle.dumps((method, arguments)))
        error, result = pickle.loads(self._await(pending, SILENT_SECONDS))
        if error:
            raise error
        return result

    def stop(self) -> None:
        ray.kill(self._actor)

    def _await(self, pending: Any, patience: float) -> Any:
        started = heard = time.monotonic()
        ping = None
        while True:
            try:
                return ray.get(pending, timeout=_PING_SECONDS)
            except GetTimeoutError:
                pass
            except RayError as error:
                cause = getattr(error, "cause", None) or error
                last_words = (str(cause).strip() or repr(cause)).splitlines()[-1]
                raise self._lost(f"is lost ({last_words[:200]})") from error
            now = time.monotonic()
            if ping and ray.wait([ping], timeout=0)[0]:
                ping, heard = None, now
            if now - heard > patience:
                raise self._lost(f"has not answered for {patience:.0f} s")
            if now - started > LONGEST_CALL_SECONDS:
                raise self._lost(f"did not finish in {LONGEST_CALL_SECONDS:.0f} s")
            ping = ping or self._actor.has_token.remote()
            self._on_wait()

    def _lost(self, how: str) -> DeviceError:
        self._loss = f"The node {self.name} {how}. Check it, and load the model again."
        return DeviceError(self._loss)
