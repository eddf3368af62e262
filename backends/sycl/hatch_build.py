"""Puts the kernels in the wheel, and in the sdist the part of esker that lists them.

esker is not named as a build requirement, since an installer would then seek it in an index.
"""

import sys
import sysconfig
import tomllib
from pathlib import Path
from typing import Any

from hatchling.builders.hooks.plugin.interface import BuildHookInterface

HERE = Path(__file__).resolve().parent
IN_SDIST = "esker-source"
ESKER = HERE / IN_SDIST if (HERE / IN_SDIST).exists() else HERE.parents[1]
PACKAGES = ("core/esker", "backends/simt/esker_simt")


class KernelHook(BuildHookInterface):  # type: ignore[misc]
    def dependencies(self) -> list[str]:
        """Those of esker, whose code runs in the build."""
        project = tomllib.loads((ESKER / "pyproject.toml").read_text(encoding="utf-8"))["project"]
        return list(project["dependencies"]) if self.target_name == "wheel" else []

    def initialize(self, version: str, build_data: dict[str, Any]) -> None:
        if self.target_name == "sdist":
            for name in (*PACKAGES, "pyproject.toml"):
                build_data["force_include"][str(ESKER / name)] = f"{IN_SDIST}/{name}"
        elif version != "editable":
            for path in _build_all():
                build_data["force_include"][str(path)] = f"esker_sycl/built/{path.name}"
            platform = sysconfig.get_platform().replace("-", "_")
            build_data.update(pure_python=False, tag=f"py3-none-{platform}")


def _build_all() -> list[Path]:
    sys.path[:0] = [str(HERE), *(str((ESKER / name).parent) for name in PACKAGES)]
    from esker.errors import EskerError
    from esker_sycl.artifacts import build_shipped

    try:
        return sorted(build_shipped())
    except EskerError as error:
        sys.exit(f"esker-sycl: {error}")
