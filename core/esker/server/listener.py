"""The server's socket."""

import errno
import ipaddress
import socket
from collections.abc import Iterator
from contextlib import contextmanager

from ..errors import EskerError
from ..host.settings import Settings

_DEAF_PEER_MS = 600_000


def bind(settings: Settings) -> socket.socket:
    """It does not listen yet, so that a client is refused rather than kept through a download."""
    host, port = settings.host.removeprefix("[").removesuffix("]"), settings.port
    try:
        # IPv4 first: a name such as localhost has both, and every client tries that one.
        family, *_, address = min(socket.getaddrinfo(host, port, type=socket.SOCK_STREAM))
    except (OSError, UnicodeError):
        raise EskerError(f"{host!r} is no address. Give --host one of this machine's.") from None
    if not settings.api_key and not ipaddress.ip_address(address[0]).is_loopback:
        raise EskerError(
            f"Other machines could reach {host}, so it needs a key. Set ESKER_API_KEY or --api-key."
        )
    listener = socket.socket(family, socket.SOCK_STREAM, socket.IPPROTO_TCP)
    with _explained(listener, host, port):
        listener.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, True)
        if hasattr(socket, "TCP_USER_TIMEOUT"):  # ends connections whose peer takes nothing
            listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_USER_TIMEOUT, _DEAF_PEER_MS)
        listener.bind(address)
    return listener


def listen(listener: socket.socket) -> str:
    """Returns its URL."""
    host, port = listener.getsockname()[:2]
    with _explained(listener, host, port):  # two servers that start together can both bind
        listener.listen()
    return f"http://[{host}]:{port}" if ":" in host else f"http://{host}:{port}"


@contextmanager
def _explained(listener: socket.socket, host: str, port: int) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        listener.close()
        if error.errno == errno.EADDRINUSE:
            raise EskerError(
                f"Port {port} of {host} is in use. Stop what listens there, or give another --port."
            ) from None
        raise EskerError(
            f"Cannot listen on port {port} of {host}: {error.strerror}. Check --host and --port."
        ) from None
