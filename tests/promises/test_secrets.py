"""Who can read what, and who can choose what the agent runs."""

import contextlib
import errno
import os
import pwd
import struct
import tempfile
from pathlib import Path

import pytest

from collectagent.errors import ConfigError
from collectagent.system.output import LONGEST_LINE
from collectagent.system.trust import require_trusted
from tests.harness import deployment
from tests.promises.forker import ForkingServer
from tests.promises.looks import heard

as_root = pytest.mark.skipif(os.geteuid() != 0, reason="only root can act as another user")
NOBODY = pwd.getpwnam("nobody")
HOOK = "/etc/collectagent/hooks.d/10-app"
GUARDED = [
    HOOK,
    "/etc/collectagent/hooks.d",
    "/etc/collectagent/collectagent.yaml",
    "/etc/collectagent/templates/etc/app.conf",
    "/etc",
    "/var/lib/heat-cfntools/cfn-init-data",
    "/var/lib/collectagent",
    "/var/lib/collectagent/state.json",
    "/var/lib/collectagent/outbox",
    "/var/lib/collectagent/hook.pid",
]


@pytest.mark.parametrize("secret", ["MARK-0123456789", "ÖÖÖÖÖÖ-MARK-ÖÖÖÖÖÖÖ"])
def test_a_cut_through_a_secret_leaves_none_of_it(server, sandbox, secret):
    """The log cuts a long line's end, and a reason keeps only the last 2000 bytes."""
    size = len(secret.encode())
    text = "x" * (LONGEST_LINE - size + 3) + f"{secret}\n{secret}" + "y" * (2000 - size + 1)
    server.hook("10-app", f"cat '{server.write('/text', text)}'; exit 1")
    sandbox.metadata = {"password": secret, "completion-handle": sandbox.new_handle()}
    log = server.once(expect=1).stderr
    assert "[cut]" in log
    assert secret[2:9] not in log + sandbox.signals[0].reason


def test_a_secret_that_has_been_replaced_is_still_masked(server, sandbox):
    server.hook("10-app", 'cat "$COLLECTAGENT_CHANGES"')
    sandbox.metadata = {"password": "MARK-old"}
    server.once()
    sandbox.metadata = {"password": "MARK-new"}
    log = server.once().stderr
    assert '"kind": "changed"' in log
    assert "MARK" not in log + server.run("diff").stdout


@pytest.mark.parametrize("transport", ["request", "heat"])
def test_no_credential_of_a_source_a_handle_or_a_deployment_is_logged(
    bare_server, sandbox, transport
):
    block, handle = sandbox.block(transport), sandbox.new_handle("token")
    entry = deployment(
        sandbox, "setup", "env; exit 1", transport="HEAT_SIGNAL", inputs={"db_password": "MARK-in"}
    )
    bare_server.boot(block)
    bare_server.hook("10-app", 'cat "$COLLECTAGENT_METADATA" "$COLLECTAGENT_RUN/context.json"')
    sandbox.metadata = {"os-collect-config": block, "deployments": [entry]}
    log = bare_server.once("-v", "--handle", handle["curl_cli"], expect=1).stderr
    section = block[transport]
    markers = [
        section.get("password") or section["metadata_url"].partition("_sig=")[2].partition("&")[0],
        handle["token"],
        *(i["value"] for i in entry["inputs"] if i["name"].endswith("_password")),
    ]
    assert "db_password=***" in log
    assert [marker for marker in markers if marker in log] == []


def test_metadata_is_never_evaluated_nor_used_as_a_file_name(server, sandbox):
    trap = f"$(touch {server.root}/sprung)`touch {server.root}/sprung`'\";touch sprung"
    entry = deployment(sandbox, "setup", 'printf %s "$value"', inputs={"value": trap})
    server.hook("10-app")
    sandbox.metadata = {trap: trap, "deployments": [{**entry, "id": "../../sprung", "name": trap}]}
    server.once()
    assert sandbox.signals[0].body["deploy_stdout"] == trap
    assert list(server.root.parent.rglob("sprung*")) == []


@as_root
def test_a_hook_of_another_user_reads_its_own_inputs_and_nothing_else(sandbox, forker):
    # pytest's own directories are closed to other users, which would prove nothing.
    with (
        tempfile.TemporaryDirectory() as root,
        contextlib.closing(ForkingServer(root, forker)) as server,
    ):
        os.chmod(root, 0o755)
        server.boot(sandbox.block())
        server.path("/var/lib/heat-cfntools/cfn-init-data").chmod(0o600)
        server.env["OF_THE_AGENT"] = "MARK-environment"
        roots = server.write("/roots", "MARK-file", 0o600)
        script = f"""#!/bin/sh
            # collectagent-user: nobody
            echo "uid $(id -u), groups $(id -G), environment '$OF_THE_AGENT'"
            echo inputs $(cat "$COLLECTAGENT_METADATA" "$COLLECTAGENT_PREVIOUS" | grep -c port)
            cat {server.state}/state.json; ls {server.state} "$COLLECTAGENT_RUN/.."
            find {root} -type f -readable -exec grep -l 'MARK-[d]ata' {{}} + 2>&-
            echo descriptors $(ls -l /proc/$$/fd | grep -c {server.state})
            ln -sf {roots} "$COLLECTAGENT_OUTPUT"
        """
        server.write(HOOK, script, 0o755)
        sandbox.metadata = {"port": "MARK-data", "completion-handle": sandbox.new_handle()}
        log = server.once(umask=0).stderr
        assert f"uid {NOBODY.pw_uid}, groups {NOBODY.pw_gid}, environment ''" in log
        assert "inputs 1" in log
        assert "descriptors 0" in log
        assert len([line for line in log.splitlines() if "Permission denied" in line]) == 3
        assert f"10-app: {root}" not in log
        assert sandbox.signals[0].data == ""
        assert os.listdir(server.path("/run/collectagent")) == []


@pytest.mark.parametrize(
    "expose",
    [
        pytest.param(lambda path: path.chmod(path.stat().st_mode | 0o002), id="writable"),
        pytest.param(lambda path: os.chown(path, NOBODY.pw_uid, -1), id="owned", marks=as_root),
    ],
)
def test_what_another_user_can_write_is_refused_by_name(server, sandbox, expose):
    server.hook("10-app")
    server.write("/etc/collectagent/templates/etc/app.conf", "{{version}}")
    sandbox.metadata = {"version": "first", "completion-handle": sandbox.new_handle()}
    server.once()
    server.write("/var/lib/collectagent/hook.pid", "", 0o600)
    for version, path in enumerate(map(server.path, GUARDED)):
        sandbox.metadata = {**sandbox.metadata, "version": version}
        path.touch()
        before = path.stat()
        expose(path)
        done = server.once(expect=None)
        assert done.returncode in (1, 2)
        assert f"{path} is refused" in done.stderr
        assert server.ran == ["10-app"]
        os.chown(path, before.st_uid, -1)
        path.chmod(before.st_mode)
    assert "SUCCESS" not in heard(sandbox)[1:]


def test_a_link_through_a_directory_that_others_can_write_is_refused(tmp_path):
    (tmp_path / "open").mkdir()
    (tmp_path / "real").touch()
    (tmp_path / "open/hop").symlink_to("../real")
    (tmp_path / "hook").symlink_to(tmp_path / "open/hop")
    require_trusted(tmp_path / "hook")
    (tmp_path / "open").chmod(0o777)
    with pytest.raises(ConfigError, match="/open is refused"):
        require_trusted(tmp_path / "hook")


def test_a_loop_of_links_is_reported(server):
    server.hooks.mkdir()
    (server.hooks / "10-loop").symlink_to("10-loop")
    assert "10-loop" in server.once(expect=None).stderr


def test_a_file_that_an_acl_opens_to_another_user_is_refused(tmp_path):
    entries = [(1, 7, 0), (2, 7, NOBODY.pw_uid), (4, 5, 0), (16, 7, 0), (32, 5, 0)]
    acl = struct.pack("<I", 2) + b"".join(struct.pack("<HHI", *entry) for entry in entries)
    (hook := tmp_path / "hook").touch()
    try:
        os.setxattr(hook, "system.posix_acl_access", acl)
    except OSError as error:
        assert error.errno == errno.EOPNOTSUPP
        pytest.skip("this file system has no ACLs")
    with pytest.raises(ConfigError, match="other users can write"):
        require_trusted(hook)


@pytest.mark.parametrize(("others", "mode"), [([], 0o700), (["of-somebody-else"], 0o755)])
def test_a_state_directory_is_closed_unless_it_holds_other_things(server, others, mode):
    server.state.mkdir(0o755)
    for name in others:
        Path(server.state, name).touch()
    server.once()
    server.once()
    assert server.state.stat().st_mode & 0o777 == mode
