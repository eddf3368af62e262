"""`esker devices` and `esker conformance`."""

import json
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Annotated

import typer

from ..errors import EskerError
from .options import Json


def devices(as_json: Json = False) -> None:
    """List each backend's devices, or why it cannot run."""
    from ..api.devices import describe_devices, device_options
    from ..host.settings import read_settings
    from ..host.sizes import format_size

    found = list(describe_devices(device_options(read_settings(option=[]))))
    if as_json:
        print(json.dumps(found))
        return
    for entry in found:
        state = f"unavailable: {entry['reason']}"
        if entry["available"]:
            state = f"{entry['name']}, {format_size(entry['free_memory'])} free ({entry['driver']})"
        print(f"{entry.get('device', entry['backend']):10}{state}")


def conformance(
    backend: Annotated[str, typer.Option(help="The backend to check.")] = "cpu",
    index: Annotated[int, typer.Option(min=0, help="Which of its devices.")] = 0,
    only: Annotated[str, typer.Option(help="A pytest -k expression, such as 'matmul'.")] = "",
    as_json: Json = False,
) -> None:
    """Check every op and weight type on a device against the float64 references."""
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "report.json")
        command = [sys.executable, "-m", "pytest", "--pyargs", "esker_conformance", "-q"]
        command += ["-p", "no:cacheprovider", "--tb=line", f"-k={only}", f"--backend={backend}"]
        command += [f"--device-index={index}", f"--conformance-report={path}"]
        _check_device(backend, index)
        status = subprocess.run(command, cwd=folder, stdout=sys.stderr, check=False).returncode
        if not path.exists():
            raise EskerError(f"The suite crashed, with status {status}. See the lines above.")
        report = json.loads(path.read_bytes())
    counts = ", ".join(f"{report[name]} {name}" for name in ("passed", "failed", "unsupported"))
    print(json.dumps(report) if as_json else counts)
    if status or not report["passed"]:
        raise typer.Exit(1)


def _check_device(backend: str, index: int) -> None:
    from ..api.devices import DeviceChoice, find_device

    find_device(DeviceChoice(backend, index))
