"""conda_install.py PACKAGE FOLDER: installs from conda-forge into FOLDER/prefix.

uv runs this with py-rattler, so that the user needs no conda.
"""

import asyncio
import os
import sys
from pathlib import Path

import rattler


async def install(package: str, folder: Path) -> None:
    records = await rattler.solve(
        ["conda-forge"],
        [package],
        gateway=rattler.Gateway(cache_dir=folder / "index"),
        virtual_packages=rattler.VirtualPackage.detect(),
    )
    await rattler.install(records, target_prefix=folder / "prefix", cache_dir=folder / "packages")


if __name__ == "__main__":
    try:
        asyncio.run(install(sys.argv[1], Path(sys.argv[2])))
    except Exception as error:  # rattler's errors have no common base
        sys.exit(f"esker: conda-forge did not give {sys.argv[1]}: {error}")
    os._exit(0)  # rattler can crash while the interpreter shuts down
