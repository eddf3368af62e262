"""Makes a plugin look installed, to this process and to its children."""

import os
import sys
from contextlib import contextmanager

import pytest

from esker.hooks import registry


@contextmanager
def discovering(site):
    """Plugins are found afresh, with this folder on the path."""
    with pytest.MonkeyPatch.context() as patch:
        patch.syspath_prepend(site)
        patch.setenv("PYTHONPATH", os.pathsep.join(sys.path))
        fresh = registry.manager.__wrapped__()
        patch.setattr(registry, "manager", lambda: fresh)
        yield


def installed(site, module):
    """The module must be on the path already, or in `site`."""
    (metadata := site / f"{module}-1.dist-info").mkdir()
    (metadata / "METADATA").write_text(f"Name: {module}\nVersion: 1\n")
    (metadata / "entry_points.txt").write_text(f"[esker]\n{module} = {module}\n")
    return discovering(site)
