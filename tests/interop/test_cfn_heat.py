"""The three stand-ins against real Heat, signing with SigV4."""

import json

import pytest

from tests.fakes import Sandbox
from tests.interop.cfn_peers import new_guest


@pytest.fixture
def guest(cloud):
    with Sandbox() as sandbox, new_guest("ours", sandbox, cloud.cfn_url) as guest:
        guest.write("/var/lib/heat-cfntools/cfn-metadata-server", cloud.cfn_url)
        guest.write("/var/lib/cloud/data/instance-id", "node-0\n")
        yield guest


def boot(guest, stack, resource):
    block = stack.boot_metadata(resource)["os-collect-config"]["cfn"]
    return guest.credential_file(block["access_key_id"], block["secret_access_key"])


def succeeds(guest, *argv):
    done = guest.run(*argv)
    assert done.returncode == 0, done.stderr
    return done.stdout.decode()


@pytest.mark.parametrize(("code", "status"), [("0", "CREATE_COMPLETE"), ("7", "CREATE_FAILED")])
def test_handle_from_cfn_get_metadata_is_signalled_by_cfn_signal(cloud, guest, code, status):
    stack = cloud.create("compute.yaml", Extra={"v1.2": "é <&>"})
    get = ["cfn-get-metadata", "-s", stack.name, "-r", "NovaCompute0Config"]
    get += ["-f", boot(guest, stack, "NovaCompute0Config"), "--region", "ap-southeast-1"]
    assert succeeds(guest, *get, "-k", r"extra.v1\.2") == "é <&>\n"
    assert guest.run(*get, "-r", "ComputeKey").returncode == 1
    handle = succeeds(guest, *get, "-k", "completion-handle").strip()
    succeeds(guest, "cfn-signal", "-e", code, "-r", 'it "ended"', "-d", "blue", handle)
    ended = stack.wait()
    assert ended["status"] == status
    if code == "0":
        assert json.loads(ended["outputs"]["CompletionData"]) == {"node-0": "blue"}
    else:
        assert 'it "ended"' in ended["reason"]


def test_cfn_hup_completes_a_create_and_fails_an_update_whose_action_fails(cloud, guest):
    stack = cloud.create("update-wait.yaml")
    main = f"[main]\nstack={stack.name}\ncredential-file={boot(guest, stack, 'config')}\n"
    main += "interval=0.5s\ncompletion-handle=Resources.config.Metadata.completion-handle\n"
    hook = "[revise]\ntriggers=post.add, post.update\npath=Resources.config.Metadata.revision\n"
    hook += 'action=echo "$CFN_OLD_METADATA>$CFN_NEW_METADATA" >> /var/work/seen\n'
    guest.write("/etc/cfn/cfn-hup.conf", main)
    guest.write("/etc/cfn/hooks.conf", hook + '  test "$CFN_NEW_METADATA" != bad\n')
    guest.write("/etc/collectagent/collectagent.yaml", "completion: {fail_after: 0}\n")
    daemon = guest.start("cfn-hup", "--foreground")
    try:
        assert stack.wait()["status"] == "CREATE_COMPLETE"
        stack.update(revision="2")
        assert stack.wait()["status"] == "UPDATE_COMPLETE"
        assert guest.path("/var/work/seen").read_text() == ">1\n1>2\n"
        stack.update(revision="bad")
        assert "hook revise exited with status 1" in stack.wait()["reason"]
    finally:
        daemon.terminate()
    assert daemon.wait(30) == 0


def test_resource_signal_is_refused_with_advice(cloud, guest):
    stack = cloud.create("update-wait.yaml")
    flags = ["--stack", stack.name, "--resource", "config", "-f", boot(guest, stack, "config")]
    done = guest.run("cfn-signal", *flags)
    assert done.returncode == 1
    assert b"use a wait condition's handle" in done.stderr
