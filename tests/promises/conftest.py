import contextlib

import pytest

pytest.register_assert_rewrite("tests.promises.story", "tests.promises.web")

from tests.promises.forker import ForkingServer  # noqa: E402
from tests.promises.web import Web, update  # noqa: E402


@pytest.fixture
def forker():
    return ForkingServer.forker


@pytest.fixture
def bare_server(tmp_path, forker):
    with contextlib.closing(ForkingServer(tmp_path / "root", forker)) as server:
        yield server


@pytest.fixture
def web(bare_server, sandbox):
    """It serves "one"."""
    web = Web(bare_server, sandbox)
    update(sandbox, "one")
    web.once()
    return web
