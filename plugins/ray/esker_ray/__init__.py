"""Stages as Ray actors. Ray is imported only when `--ray` is given."""

from collections.abc import Sequence
from contextlib import AbstractContextManager

from esker.hooks import ClusterRequest, ClusterSpec, Node, hookimpl


def _connect(request: ClusterRequest) -> AbstractContextManager[Sequence[Node]]:
    from .cluster import connected

    return connected(request)


@hookimpl
def esker_clusters() -> list[ClusterSpec]:
    return [ClusterSpec("ray", _connect)]
