"""Packages from outside the checkout, which `./start --with` adds and remembers."""

import json
import re
import shlex
from pathlib import Path

from . import SetupError, say
from .environment import Environment
from .installer import ROOT, InstallError
from .options import Options

REMEMBERED = ROOT / ".start-packages.json"
VERSION = 1
PROJECT_FILES = ("pyproject.toml", "setup.py")


def _is_url(package: str) -> bool:
    return bool(re.match(r"[a-z][a-z+]*://", package))


def _absolute(package: str) -> str:
    return package if _is_url(package) else str(Path(package).resolve())


def _shown(package: str) -> str:
    return shlex.quote(re.sub(r"(?<=://)[^/@]*@", "", package))  # a URL may hold a token


def _state(package: str) -> list[int]:
    """Changes when it must be installed again. A folder's Python code is used in place."""
    path = Path(package)
    files = [] if _is_url(package) else [path, *(path / name for name in PROJECT_FILES)]
    return [file.stat().st_ctime_ns for file in files if file.is_file()]


def _remembered() -> list[str]:
    try:
        stored = json.loads(REMEMBERED.read_bytes())
    except FileNotFoundError:
        return []
    except ValueError:
        stored = None
    match stored:
        case {"version": version, "packages": list(packages)} if version == VERSION:
            return [str(package) for package in packages]
    raise SetupError(f"{REMEMBERED} is damaged, or from a newer esker. Mend it or delete it.")


def _remember(packages: list[str]) -> None:
    partial = REMEMBERED.with_name(f"{REMEMBERED.name}.partial")
    partial.write_text(json.dumps({"version": VERSION, "packages": packages}, indent=2))
    partial.replace(REMEMBERED)


def wanted(options: Options) -> list[str]:
    packages = _remembered()
    for given in options.dropped:
        kept = [each for each in packages if _shown(each) != _shown(_absolute(given))]
        if kept == packages:
            known = ", ".join(map(_shown, packages)) or "none"
            raise SetupError(
                f"{_shown(given)} was not added with --with. Those that were: {known}."
            )
        packages = kept
    for given in options.added:
        if not _is_url(given) and not _state(given):
            raise SetupError(
                f"{_shown(given)} is no Python package. Give --with a folder with a"
                " pyproject.toml, a wheel, or a URL such as git+https://…"
            )
    return list(dict.fromkeys([*packages, *map(_absolute, options.added)]))


def are_installed(environment: Environment, options: Options) -> bool:
    notes = environment.notes()
    retried = set(map(_absolute, options.added)) & set(notes.get("failed_packages", []))
    states = {package: _state(package) for package in wanted(options)}
    return notes.get("packages", {}) == states and not retried and list(states) == _remembered()


def install(environment: Environment, packages: list[str], options: Options) -> None:
    """A new package is remembered once it installs. An old one that fails stops nothing."""
    named, earlier = set(map(_absolute, options.added)), _remembered()
    states, failed = {package: _state(package) for package in packages}, []
    for package in packages:
        say(f"installing {_shown(package)}")
        editable = not _is_url(package) and Path(package).is_dir()
        url = package if _is_url(package) else Path(package).as_uri()
        try:
            environment.add(["--editable", url] if editable else [url])
        except InstallError:
            failed.append(package)
    kept = [package for package in packages if package in earlier or package not in failed]
    if kept != earlier:
        _remember(kept)
    environment.add_notes(
        {
            "packages": {package: states[package] for package in kept},
            "failed_packages": [package for package in kept if package in failed],
        }
    )
    if refused := sorted(named.intersection(failed)):
        raise SetupError(f"{_shown(refused[0])} does not install; mend what is reported above.")


def report_failures(environment: Environment) -> None:
    for name in map(_shown, environment.notes().get("failed_packages", [])):
        say(f"going on without {name}; --with {name} tries again, and --without forgets it")
