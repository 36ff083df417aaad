import contextlib

import pytest

pytest.register_assert_rewrite("tests.promises.forker", "tests.promises.story")

from tests.promises.forker import Forker, ForkingServer  # noqa: E402


@pytest.fixture(scope="session")
def forker():
    with contextlib.closing(Forker()) as forker:
        yield forker


@pytest.fixture
def bare_server(tmp_path, forker):
    with contextlib.closing(ForkingServer(tmp_path / "root", forker)) as server:
        yield server
