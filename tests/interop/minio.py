"""Real MinIO on loopback, from conda-forge. A test module imports the fixture."""

import os
import shutil
import socket
import subprocess
import time
from typing import NamedTuple

import pytest

from collectagent.cloud.aws_signers import Keys
from collectagent.cloud.http import Call, Http
from collectagent.errors import Unavailable
from tests.harness import eventually
from tests.interop.installing import CACHE, install_once

KEYS = {"access_key_id": "minio-tester", "secret_access_key": "a-secret-for-minio"}


class Minio(NamedTuple):
    origin: str

    @property
    def settings(self):
        """What an agent's `rollout` needs, but for `group`."""
        return {"s3": f"{self.origin}/locks", **KEYS}

    def make_bucket(self):
        url, http = self.settings["s3"], Http()
        headers = Keys(*KEYS.values()).headers(url, "us-east-1", time.time(), "s3", b"")
        try:
            reply = http.send(Call("PUT", url, headers, direct=True))
            assert reply.ok or reply.status == 503, reply.summary
            return reply.ok
        except Unavailable:
            return False
        finally:
            http.close()


def _program():
    assert shutil.which("micromamba"), "these tests need micromamba, to install MinIO"
    home = CACHE / "minio-server"
    create = ["micromamba", "create", "-y", "-q", "-p", home / "env", "-c", "conda-forge"]
    install_once(home, [*create, "minio-server"])
    return home / "env/bin/minio"


@pytest.fixture(scope="module")
def minio(tmp_path_factory):
    """One server that a module's tests share, each with a group of its own."""
    directory = tmp_path_factory.mktemp("minio")
    with socket.create_server(("127.0.0.1", 0)) as free:
        address = f"127.0.0.1:{free.getsockname()[1]}"
    environment = {
        "PATH": os.environ["PATH"],
        "HOME": str(directory),
        "MINIO_ROOT_USER": KEYS["access_key_id"],
        "MINIO_ROOT_PASSWORD": KEYS["secret_access_key"],
        "MINIO_BROWSER": "off",
        "MINIO_UPDATE": "off",  # Or it would ask its makers for a newer release.
    }
    command = [_program(), "server", "--quiet", "--address", address, directory / "data"]
    with subprocess.Popen(command, env=environment) as process:
        try:
            server = Minio(f"http://{address}")
            eventually(server.make_bucket, "MinIO to answer")
            yield server
        finally:
            process.kill()
