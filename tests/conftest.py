import contextlib
import os
import runpy
from pathlib import Path

import hypothesis
import pytest

pytest.register_assert_rewrite(
    "tests.harness", "tests.protocol", "tests.interop.cloud", "tests.interop.guest"
)

from tests.fakes import Sandbox  # noqa: E402
from tests.forker import Forker  # noqa: E402
from tests.harness import Server  # noqa: E402

GUARD = Path(__file__).parent / "guard"

runpy.run_path(str(GUARD / "sitecustomize.py"))
os.environ["PYTHONPATH"] = str(GUARD)
os.environ.pop("PYTHONDONTWRITEBYTECODE", None)  # Or each command would compile the package anew.
os.umask(0o022)  # The agent refuses files that others can write.
Server.forker = Forker()
# Whether a property holds must depend neither on chance nor on how busy the machine is.
hypothesis.settings.register_profile(
    "steady",
    derandomize=True,
    database=None,
    deadline=None,
    suppress_health_check=[hypothesis.HealthCheck.too_slow],
)
hypothesis.settings.load_profile("steady")


def pytest_configure(config):
    config.addinivalue_line("markers", "slow: `make test` runs it only with SLOW=1, as CI does")


def pytest_unconfigure():
    Server.forker.close()


@pytest.fixture
def sandbox():
    with Sandbox({}) as sandbox:
        yield sandbox


@pytest.fixture
def bare_server(tmp_path):
    """With neither boot data nor settings."""
    with contextlib.closing(Server(tmp_path / "root")) as server:
        yield server


@pytest.fixture
def server(bare_server, sandbox):
    """Booted with a block that names the sandbox, and set to poll it fast."""
    bare_server.boot(sandbox.block())
    bare_server.configure()
    return bare_server
