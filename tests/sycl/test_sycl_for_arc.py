"""Intel's compiler for cards takes the modules that a wheel ships. Nothing runs them here."""

import shutil
import subprocess

import pytest

from esker_simt import catalogue
from esker_sycl.artifacts import SHIPPED_LANES, module

pytestmark = pytest.mark.slow


def one_source_per_file():
    """With the commonest weight type, where the file has one."""
    sources = catalogue(SHIPPED_LANES)
    ranked = sorted(sources, key=lambda source: "-DTYPE=q4_k" in source.flags)
    return list({source.file: source for source in ranked}.values())


@pytest.mark.parametrize("source", one_source_per_file(), ids=lambda source: source.file)
def test_a_module_builds_for_an_arc_card(source, tmp_path):
    assert shutil.which("ocloc"), "Install ocloc; on Debian, `apt install intel-opencl-icd`."
    # Debian's is too old for the dot instruction, so this is the module that it would be given.
    spirv = module(source, SHIPPED_LANES, integer_dot=False).path()
    command = ["ocloc", "compile", "-spirv_input", "-file", spirv, "-device", "acm-g10"]
    command += ["-options", "-ze-opt-greater-than-4GB-buffer-required"]
    result = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, timeout=300)
    assert result.returncode == 0, result.stdout[-2000:]
    assert "unresolved" not in result.stdout.lower()
    assert next(tmp_path.glob("*.bin")).stat().st_size
