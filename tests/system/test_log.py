"""A log that takes nothing more."""

import os
import subprocess

import pytest

from tests.harness import COMMAND


@pytest.mark.parametrize("redirection", ["2>&-", "2>/dev/full", ""], ids=["closed", "full", "pipe"])
def test_a_lost_log_does_not_change_the_exit_status(server, redirection):
    read, write = os.pipe()
    os.close(read)
    env = {name: value for name, value in server.env.items() if name != "PYTHONUNBUFFERED"}

    def status(*words):
        command = ["sh", "-c", f'exec "$@" {redirection}', "sh", COMMAND, *words]
        done = subprocess.run(command, env=env, stdout=subprocess.PIPE, stderr=write, timeout=60)
        assert done.stdout == b""
        return done.returncode

    server.hook("10-talks", "echo hello")
    with open(write):
        assert (status("--once"), status("get", "a..b")) == (0, 2)
    assert server.ran == ["10-talks"]
