"""`esker new-backend`."""

import re
import shutil
from pathlib import Path
from string import Template
from typing import Annotated

import typer

from ..errors import EskerError

_TEMPLATES = Path(__file__).with_name("templates")
_FILLED_IN = ".in"
_RESERVED = ("auto", "conformance", "drafters", "models", "policies", "ray", "reference", "simt")
"""Words of the command line, and the names of esker's own packages."""


def new_backend(
    name: Annotated[str, typer.Argument(help="What --backend will call it, such as npu.")],
    kit: Annotated[bool, typer.Option("--kit", help="Build on the shared GPU kernels.")] = False,
) -> None:
    """Write a working backend package into ./esker-NAME."""
    _check_name(name)
    folder = Path(f"esker-{name}")
    try:
        folder.mkdir()
    except FileExistsError:
        raise EskerError(f"{folder} exists already. Move it away, or use another name.") from None
    try:
        for template in ("common", "kit" if kit else "plain"):
            _write(_TEMPLATES / template, folder, name)
    except BaseException:
        shutil.rmtree(folder, ignore_errors=True)
        raise
    print(f"Wrote {folder.resolve()}. Its README.md says how to install and check it.")


def _check_name(name: str) -> None:
    from ..hooks.registry import backends

    if not re.fullmatch(r"[a-z][a-z0-9]{0,15}", name):
        raise EskerError(
            f"{name!r} cannot name a backend."
            " Use up to 16 lower-case letters and digits, starting with a letter."
        )
    if name in (*_RESERVED, *backends()):
        raise EskerError(f"The name {name!r} is taken. Use another.")


def _write(template: Path, folder: Path, name: str) -> None:
    from importlib.metadata import version

    from ..device import API_VERSION

    words = {"name": name, "Name": name.title(), "esker": version("esker"), "api": API_VERSION}
    for source in (path for path in template.rglob("*") if path.is_file()):
        first, *rest = source.relative_to(template).parts
        target = folder.joinpath(f"esker_{name}" if first == "package" else first, *rest)
        text = source.read_text(encoding="utf-8")
        if source.suffix == _FILLED_IN:
            target, text = target.with_suffix(""), Template(text).substitute(words)
        target.parent.mkdir(parents=True, exist_ok=True)
        target.write_text(text, encoding="utf-8")
