"""Text files as editors and shells save them."""

from ..errors import EskerError


def decode_text(data: bytes, origin: object) -> str:
    """A byte-order mark and Windows line ends make no difference."""
    encoding = "utf-16" if data.startswith((b"\xff\xfe", b"\xfe\xff")) else "utf-8-sig"
    try:
        return data.decode(encoding).replace("\r\n", "\n").replace("\r", "\n")
    except UnicodeError as error:
        raise EskerError(f"{origin} is not UTF-8 text ({error}). Save it as UTF-8.") from error
