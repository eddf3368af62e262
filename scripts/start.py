"""./start: brings the environment up to date, then becomes esker."""

import os

from . import say
from .backends import GROUP_WHEN_FOUND, GROUP_WHEN_NAMED, machine_state, named_backends
from .environment import Environment, install_lock
from .installer import InstallError


def is_ready(environment: Environment, named: set[str]) -> bool:
    notes = environment.notes()
    return (
        environment.is_current()
        and notes.get("machine") == machine_state()
        and named & GROUP_WHEN_NAMED.keys() <= set(notes["installed"])
        and ("auto" not in named or notes["searched"])
    )


def install(environment: Environment, named: set[str]) -> None:
    # What an earlier start installed stays, so that switching backends costs nothing.
    earlier = set(environment.notes().get("installed", []))
    required = {name: choose() for name, choose in GROUP_WHEN_NAMED.items() if name in named}
    optional = {}
    for name in GROUP_WHEN_NAMED.keys() - required.keys():
        if name in earlier:
            optional[name] = GROUP_WHEN_NAMED[name]()
        elif "auto" in named and name in GROUP_WHEN_FOUND and (group := GROUP_WHEN_FOUND[name]()):
            optional[name] = group

    def attempt(groups: dict[str, str], failed: list[str]) -> None:
        say(f"installing for {', '.join(['the CPU', *groups.values()])}")
        notes = {
            "machine": machine_state(),
            "searched": "auto" in named or GROUP_WHEN_FOUND.keys() <= groups.keys(),
            "installed": sorted(groups),
            "failed": failed,
        }
        environment.install(list(groups.values()), notes, exact=True)

    try:
        attempt(required | optional, failed=[])
    except InstallError:
        if not optional:
            raise
        attempt(required, failed=sorted(optional))


def main(arguments: list[str]) -> None:
    environment = Environment(".venv-start")
    named = named_backends(arguments, os.environ)
    if not is_ready(environment, named):
        with install_lock():
            if not is_ready(environment, named):
                install(environment, named)
    if "auto" in named:
        for name in environment.notes().get("failed", []):
            say(f"going on without {name}, which failed to install; --backend {name} tries again")
    esker = environment.program("esker")
    os.execv(esker, [esker, *arguments])
