import os
import shutil
from pathlib import Path

import pytest


@pytest.fixture(scope="module", autouse=True)
def _faulty_backend_installed(tmp_path_factory):
    """For child processes, which find plugins as any installed package's."""
    site = tmp_path_factory.mktemp("site")
    shutil.copy(Path(__file__).with_name("faulty_backend.py"), site)
    (info := site / "esker_faulty-1.dist-info").mkdir()
    (info / "METADATA").write_text("Metadata-Version: 2.1\nName: esker-faulty\nVersion: 1\n")
    (info / "entry_points.txt").write_text("[esker]\nfaulty = faulty_backend\n")
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("PYTHONPATH", str(site), prepend=os.pathsep)
        yield
