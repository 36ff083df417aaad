"""A hook with `collectagent-user` is given nothing with which to speak to the cloud."""

import contextlib
import os
import tempfile

import pytest

from tests.harness import Server, deployment

pytestmark = pytest.mark.skipif(os.geteuid() != 0, reason="only root can act as another user")
SCRIPT = """#!/bin/sh
# collectagent-user: nobody
# collectagent-watch: *, os-collect-config, deployments, completion-handle
cd "${0%/etc/*}"
(env; find "$COLLECTAGENT_RUN" -type f -exec cat {} +) > seen
cd "$COLLECTAGENT_RUN"; grep -o '"path": "port"[^}]*' changes.json > output
"""


@pytest.fixture
def bare_server():
    """pytest's own directories are closed to other users."""
    with tempfile.TemporaryDirectory() as root, contextlib.closing(Server(root)) as server:
        os.chmod(root, 0o755)
        yield server


def test_its_inputs_hold_no_key_handle_or_password(server, sandbox):
    server.write("/etc/collectagent/hooks.d/10-app", SCRIPT, 0o755)
    seen, key = server.write("/seen", "", 0o666), sandbox.block()["cfn"]["secret_access_key"]
    server.configure(https_proxy="http://me:MARK@127.0.0.1:1", no_proxy=["127.0.0.1"])
    for port in (1, 2):
        listed = deployment(sandbox, "d", "true # MARK", transport="HEAT_SIGNAL")
        listed["inputs"].append({"name": "db_password", "value": "MARK"})
        own = next(each["value"] for each in listed["inputs"] if each["name"] == "deploy_password")
        handle = sandbox.new_handle()
        sandbox.metadata = {
            "port": port,
            "os-collect-config": sandbox.block(),
            "completion-handle": handle,
            "deployments": [listed],
            "pasted": f"cfn-signal '{handle}' --secret-key {key}",
        }
        server.once()
        secrets = ("MARK", key, own, "Signature=", "/waitcondition/")
        assert [secret for secret in secrets if secret in seen.read_text()] == []
        [heard] = (signal for signal in sandbox.signals if signal.handle == handle)
        assert heard.data.endswith(f'"new": {port}\n')
