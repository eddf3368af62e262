"""What ./start and ./check do. These run before any install, so on the standard library alone.

This file must also parse on an old Python, to be able to say that it is too old.
"""

import importlib
import sys

OLDEST_PYTHON = (3, 11)


class SetupError(Exception):
    """Setting up cannot go on. The message gives the cause and the remedy."""


def say(message: str) -> None:
    """Standard output belongs to esker's results."""
    sys.stderr.write("esker: " + message + "\n")
    sys.stderr.flush()


def run(script: str, arguments: "list[str]") -> None:
    if sys.version_info < OLDEST_PYTHON:
        say(
            "Python 3.11 or newer is needed, and this is " + sys.version.split()[0] + ". "
            "Install one and name it, as in `python3.12 " + script + "`."
        )
        sys.exit(1)
    try:
        importlib.import_module("scripts." + script).main(arguments)
    except (SetupError, OSError) as error:
        say(str(error))
        sys.exit(1)
    except KeyboardInterrupt:
        sys.exit(130)
