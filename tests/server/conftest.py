import pytest

from tests.server.asking import KEY
from tests.server.server_rig import serving


@pytest.fixture(scope="session")
def keyed(tmp_path_factory):
    """A server with a key, which its client sends. Tests leave it idle and healthy."""
    flags = ["--parallel", 2, "--queue", 2, "--context", 16384]
    flags += ["--allow-host", "llm.example.org", "--allow-origin", "https://ui.example.org"]
    folder = tmp_path_factory.mktemp("keyed")
    with serving(folder, *flags, environment={"ESKER_API_KEY": KEY}) as server:
        server.http.headers["Authorization"] = f"Bearer {KEY}"
        yield server
