"""The command line. Results go to standard output, and all else to standard error."""

import logging
import sys
from typing import Annotated

import typer

from ..errors import EskerError
from . import devices, files, measure, run
from .options import with_shared_options

app = typer.Typer(
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)
for _command in (
    run.run,
    files.pull,
    files.convert,
    files.inspect,
    devices.devices,
    measure.bench,
    measure.score,
    devices.conformance,
):
    app.command()(with_shared_options(_command))


@app.callback()
def _configure(
    verbose: Annotated[bool, typer.Option("--verbose", "-v", help="Say where things go.")] = False,
) -> None:
    """Run mixture-of-experts models that are far larger than the graphics card."""
    logging.basicConfig(format="esker: %(message)s")
    logging.getLogger("esker").setLevel(logging.INFO if verbose else logging.WARNING)


def main() -> None:
    try:
        app(prog_name="esker")
    except (EskerError, OSError) as error:
        from ..formats.progress import printable

        sys.exit(f"esker: {printable(str(error))}")
