import pytest

from tests.server.apis.wire import anthropic_for, openai_for
from tests.server.server_rig import serving


@pytest.fixture(scope="session")
def shared_server(tmp_path_factory):
    with serving(tmp_path_factory.mktemp("apis"), "--context", 4096, "--parallel", 2) as server:
        yield server


@pytest.fixture
def server(shared_server):
    shared_server.script()
    return shared_server


@pytest.fixture
def gpt(server):
    with openai_for(server) as client:
        yield client


@pytest.fixture
def claude(server):
    with anthropic_for(server) as client:
        yield client
