"""`esker devices`."""

import json
from typing import Any

from .options import Json


def devices(as_json: Json = False) -> None:
    """List each backend's devices, or why it cannot run."""
    from ..api.devices import describe_devices, device_options
    from ..host.settings import read_settings

    found = list(describe_devices(device_options(read_settings(option=[]))))
    if as_json:
        print(json.dumps(found))
        return
    for entry in found:
        print(f"{entry.get('device', entry['backend']):9} {_state(entry)}")
        for problem in entry.get("problems") or ():
            print(f"{'':9} {problem}")


def _state(entry: dict[str, Any]) -> str:
    from ..host.sizes import format_size

    if not entry["available"]:
        return f"unavailable: {entry['reason']}"
    if "same_as" in entry:
        return f"the same device as {entry['same_as']}"
    facts = [entry["name"], f"{format_size(entry['free_memory'])} free"]
    if entry["load"] is not None:
        facts.append(f"{entry['load']:.0%} busy")
    if entry["problems"] == ():
        facts.append("healthy")
    return f"{', '.join(facts)} ({entry['driver']})"
