"""os-collect-config, one pass at a time: its cache, its command and its exit status."""

import json
import os
import socket
import stat

import pytest

from tests.compat.os_tools.old_server import CACHE, CONF, RECORD, ini
from tests.fakes.messages import Reply
from tests.harness import deployment

LOCAL = f"{CACHE}/local-data"
BACKUP = "/var/run/os-collect-config"


def down(_request, _connection):
    return Reply(404)


def test_the_command_runs_for_real_changes_only(old, sandbox):
    ungrouped = {"name": "app", "config": {"x": 1}}
    sandbox.metadata = {"b": 1, "a": 2, "deployments": [ungrouped]}
    old.once()
    assert (old.cache / "cfn.json").read_text() == json.dumps(sandbox.metadata, indent=1)
    sandbox.metadata = {"deployments": [ungrouped], "a": 2, "b": 1}
    old.once()
    assert old.calls == [["cfn.json", "app.json"]]
    sandbox.metadata = {"deployments": [ungrouped], "a": 2, "b": True}
    old.once()
    assert len(old.calls) == 2
    assert old.cached("cfn.json.last")["b"] is True
    assert old.cached("cfn.json.orig")["b"] is not True


def test_status_and_history_need_no_flags(old, sandbox):
    assert not old.server.status()["converged"]
    for port in (1, 2):
        sandbox.metadata = {"port": port}
        old.once()
    assert old.server.status()["converged"]
    assert "port" in old.server.run("history").stdout


def test_a_failed_command_gives_its_status_and_is_due_even_after_a_rollback(old, sandbox):
    old.once()
    sandbox.metadata = {"a": 1}
    old.once("-c", "echo disk full; exit 75", expect=75)
    assert old.cached("cfn.json.last") == {}
    assert "disk full" in old.server.status()["hooks"][0]["detail"]
    sandbox.metadata = {}
    old.once()
    assert len(old.calls) == 2


def test_a_command_that_outlasts_its_timeout_fails(old):
    old.once("-c", "sleep 60", "--collectagent-command-timeout", "0.1", expect=241)


def test_an_outage_keeps_the_last_document_but_no_answer_ever_holds_the_command(old, sandbox):
    old.write(f"{LOCAL}/a", "{}")
    sandbox.intercept = down
    old.run("--force", expect=3)
    sandbox.intercept = None
    old.once()
    sandbox.intercept = down
    old.write(f"{LOCAL}/a", '{"new": 1}')
    old.once()
    assert old.calls == [["cfn.json", "a.json"]] * 2


def test_a_hidden_change_and_a_removed_file_are_changes_and_the_cache_is_pruned(old, sandbox):
    local = old.write(f"{LOCAL}/site.json", '{"a": "local"}')
    old.write(f"{BACKUP}/not-ours", "")
    for value in (1, 2):
        sandbox.metadata = {"a": value}
        old.once()
    local.unlink()
    old.once()
    assert old.calls == [["cfn.json", "site.json.json"]] * 2 + [["cfn.json"]]
    ours = {"cfn.json", "cfn.json.last", "cfn.json.orig", "os_config_files.json"}
    assert set(os.listdir(old.cache)) == {*ours, "local-data"}
    assert set(os.listdir(old.path(BACKUP))) == {*ours, "not-ours"}


def test_old_values_do_not_mask_new_ones_after_a_change_of_transport(old, sandbox):
    sandbox.metadata = {"a": "old", "gone": 1}
    old.once()
    nulled = dict.fromkeys(sandbox.block()["cfn"])
    old.configure({**sandbox.block("request"), "collectors": ["request", "cfn"], "cfn": nulled})
    sandbox.metadata = {"a": "new"}
    assert "warning" not in old.once().stderr
    assert (old.calls[-1], old.cached("request.json")) == (["request.json"], {"a": "new"})


def test_nothing_is_signalled_or_deployed_unless_it_is_asked_for(old, sandbox):
    script = deployment(sandbox, "script", "#!/bin/sh\necho ran")
    sandbox.metadata = {"completion-handle": sandbox.new_handle(), "deployments": [script]}
    old.once()
    assert sandbox.signals == []
    old.write(f"{CONF}.d/agent.conf", "[collectagent]\ndeployments = true\ncompletion = true")
    old.once()
    assert (len(sandbox.signals), len(old.calls)) == (2, 1)


def test_print_writes_nothing_and_keeps_the_log_off_stdout(old, sandbox):
    old.write(LOCAL, '{"a file": "in place of the directory"}')
    sandbox.intercept = down
    done = old.run("--print", "--debug")
    assert json.loads(done.stdout) == {"local-data": {"a file": "in place of the directory"}}
    assert "cfn" in done.stderr
    assert (os.listdir(old.cache), old.server.state.exists()) == (["local-data"], False)


def test_every_path_is_signed_and_the_url_may_come_from_the_hint(old, sandbox):
    sandbox.resources = {"Config": {"a": 1}, "Other": {"app": {"b": 2}}}
    old.configure({"collectors": ["cfn"], "cfn": {**sandbox.block()["cfn"], "metadata_url": ""}})
    assert "cfn.metadata_url, so it is not polled" in old.once(expect=1).stderr
    old.write("/var/lib/heat-cfntools/cfn-metadata-server", sandbox.origin + "\n")
    printed = old.run("--print", "--cfn-path", "Other.Metadata.app").stdout
    assert json.loads(printed) == {"cfn": {"a": 1, "b": 2}}


def test_secrets_stay_out_of_logs_and_other_users_reach(old, sandbox):
    sandbox.metadata = {"password": "marker-secret"}
    log = old.path("/agent.log")
    done = old.once("-d", "-c", "cat $$OS_CONFIG_FILES", "--log-file", log, umask=0)
    for text in (done.stdout + done.stderr, log.read_text()):
        assert '"password": "***"' in text
        assert "marker-secret" not in text
        assert sandbox.block()["cfn"]["secret_access_key"] not in text
    for directory in (old.cache, old.path(BACKUP)):
        assert stat.S_IMODE(directory.stat().st_mode) == 0o755
        assert {stat.S_IMODE(path.stat().st_mode) for path in directory.iterdir()} == {0o600}


def test_it_logs_to_syslog_when_asked(old):
    old.path("/dev").mkdir()
    with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as syslog:
        directory = os.open(old.path("/dev"), os.O_RDONLY)  # A socket's path must be short.
        syslog.bind(f"/proc/self/fd/{directory}/log")
        os.close(directory)
        old.server.env["COLLECTAGENT_ROOT"] = "/proc/self/cwd"
        old.once("--use-syslog", "--syslog-log-facility", "LOG_DAEMON", cwd=old.server.root)
        assert syslog.recv(4096, socket.MSG_DONTWAIT).startswith(b"<30>os-collect-config[")


@pytest.mark.parametrize("loose", [CONF, CACHE])
def test_what_other_users_can_write_is_refused(old, loose):
    old.cache.mkdir(parents=True)
    old.path(loose).chmod(0o777)
    assert "other users can write" in old.once(expect=1).stderr
    assert old.calls == []


def test_a_second_cache_directory_has_its_own_state(old):
    old.once("--cachedir", old.path("/second"))
    assert not old.server.state.exists()
    old.server.run("status", "--state-dir", old.path("/second/collectagent"))


def test_the_command_cannot_wait_for_itself(old):
    assert "is waiting for it" in old.once("-c", "os-collect-config --force", expect=1).stderr


def test_a_bootstrap_that_got_no_further_is_repeated_when_the_stub_is_back(old, sandbox):
    old.server.boot(sandbox.block())
    real = old.write("/real.conf", ini(sandbox.block()))
    for attempt in (1, 2):
        stub = {"collectors": ["heat_local", "cfn"]}
        old.configure(stub, f"{RECORD}; cp {real} {old.path(CONF)}")
        old.once()
        assert old.calls == [["heat_local.json"]] * attempt
