"""ministack, an emulator of AWS that others wrote, on loopback. Tests import the fixture."""

import contextlib
import os
import socket
import subprocess

import pytest

from tests.harness import eventually
from tests.interop.installing import in_venv

REGION = "eu-west-1"


class Ministack:
    def __init__(self, url):
        self.url = url
        self._session = pytest.importorskip("botocore.session").Session()
        self._session.set_config_variable("config_file", os.devnull)
        self._session.set_config_variable("credentials_file", os.devnull)

    def client(self, service):
        keys = {"aws_access_key_id": "test", "aws_secret_access_key": "test"}
        return self._session.create_client(service, REGION, endpoint_url=self.url, **keys)


def _listens(port):
    with contextlib.suppress(OSError), socket.create_connection(("127.0.0.1", port)):
        return True
    return False


@pytest.fixture(scope="module")
def ministack(tmp_path_factory):
    directory = tmp_path_factory.mktemp("ministack")
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    environment = {
        **{name: os.environ[name] for name in ("PATH", "PYTHONPATH")},  # With the tests' guard.
        **dict.fromkeys(("HOME", "TMPDIR"), str(directory)),
        **dict.fromkeys(("BIND_HOST", "MINISTACK_HOST"), "127.0.0.1"),
        **dict.fromkeys(("SFTP_ENABLED", "IOT_MTLS_ENABLED"), "0"),  # They listen on every address.
        "GATEWAY_PORT": str(port),
        "MINISTACK_REGION": REGION,
        "DOCKER_HOST": f"unix://{directory}/none",  # Or it would remove containers of this machine.
        "LOG_LEVEL": "WARNING",
    }
    command = [in_venv("ministack==1.5.33") / "ministack"]
    with subprocess.Popen(command, env=environment, cwd=directory) as process:
        try:
            eventually(lambda: _listens(port), "ministack to listen")
            yield Ministack(f"http://127.0.0.1:{port}")
        finally:
            process.kill()
