"""What a plugin implements to run stages on other PCs."""

from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass
from typing import Any, Protocol


class Node(Protocol):
    """A process on one PC, with an object that `ClusterRequest.create` made there."""

    name: str

    def call(self, method: str, *arguments: Any) -> Any:
        """Runs that method of the object, always on one thread, and gives its result or error.

        Raises DeviceError if the node is lost, or stops answering.
        """


@dataclass(frozen=True)
class ClusterRequest:
    address: str
    needs_token: bool
    create: Callable[[], object]
    on_wait: Callable[[], None]
    """To be called every few seconds while a node is slow but alive."""


@dataclass(frozen=True)
class ClusterSpec:
    name: str
    connect: Callable[[ClusterRequest], AbstractContextManager[Sequence[Node]]]
