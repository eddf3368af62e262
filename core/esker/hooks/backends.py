"""Calls into a backend, which may be of another version, or fail in any way."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager

from ..device import API_VERSION, Backend
from ..errors import EskerError, UnavailableError
from .registry import find_backend


def own_settings(backend: str, settings: Mapping[str, str], shared: bool) -> dict[str, str]:
    """Those written BACKEND.NAME, and if `shared` those that name no backend."""
    own = {}
    for key, value in settings.items():
        owner, dot, name = key.rpartition(".")
        if (dot and find_backend(owner).name == backend) or (shared and not dot):
            own[name] = value
    return own


def count_devices(backend: Backend) -> int:
    if backend.api != API_VERSION:
        raise UnavailableError(
            f"The {backend.name} backend is for interface {backend.api}, and esker has"
            f" {API_VERSION}. Update the older of the two."
        )
    with blaming(backend):
        count = int(backend.count())
    if count < 1:
        raise UnavailableError(f"The {backend.name} backend finds no device. Check the driver.")
    return count


@contextmanager
def blaming(backend: Backend) -> Iterator[None]:
    try:
        yield
    except EskerError:
        raise
    except (Exception, SystemExit) as error:
        raise UnavailableError(
            f"The {backend.name} backend does not start ({error!r}). Reinstall it and its driver."
        ) from error
