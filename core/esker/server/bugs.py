"""How an unexpected exception is logged."""

import logging
import traceback

log = logging.getLogger(__name__)


def report_bug(error: BaseException) -> str:
    """Logs where it was raised, but not its message, which may quote a prompt. Returns a line."""
    kind = type(error).__name__
    log.error("%s at:\n%s", kind, "".join(traceback.format_tb(error.__traceback__)).rstrip())
    for inner in error.exceptions if isinstance(error, BaseExceptionGroup) else ():
        report_bug(inner)
    return f"esker met an unexpected {kind}. Please report it, with the server's log."
