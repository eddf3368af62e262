import os
import shutil
from pathlib import Path

import pytest

from tests.plugins import installed


@pytest.fixture(scope="module", autouse=True)
def _faulty_backend_installed(tmp_path_factory):
    site = tmp_path_factory.mktemp("site")
    shutil.copy(Path(__file__).with_name("faulty_backend.py"), site)
    with installed(site, "faulty_backend"), pytest.MonkeyPatch.context() as patch:
        if os.environ.get("PYTHONDONTWRITEBYTECODE"):  # or each child compiles all of esker
            patch.delenv("PYTHONDONTWRITEBYTECODE")
            patch.setenv("PYTHONPYCACHEPREFIX", str(tmp_path_factory.getbasetemp() / "bytecode"))
        yield
