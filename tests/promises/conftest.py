import contextlib

import pytest

pytest.register_assert_rewrite("tests.promises.story")

from tests.promises.forker import ForkingServer  # noqa: E402


@pytest.fixture
def forker():
    return ForkingServer.forker


@pytest.fixture
def bare_server(tmp_path, forker):
    with contextlib.closing(ForkingServer(tmp_path / "root", forker)) as server:
        yield server
