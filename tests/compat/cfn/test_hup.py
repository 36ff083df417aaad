import json
import os
import pwd
import re
import threading

import pytest

from collectagent.compat.cfn.hup import default_state_dir, main
from tests.cloud.proxy import Proxy
from tests.compat.cfn.hup import RECORD
from tests.fakes.messages import HANG_UP

DATABASE = "/var/lib/cfn-hup/data/metadata_db.json"
HANDLE = "completion-handle=Resources.Config.Metadata.handle"


def test_each_trigger_fires_for_its_own_event(hup, monkeypatch):
    monkeypatch.setenv("CFN_OLD_METADATA", "left by a caller")
    for event in ("add", "remove", "update"):
        hup.hook(event, f"post.{event}")
    assert hup.run(a="one") == ["add unset one"]
    assert hup.run(a="one", other=1) == []
    assert hup.run(a={"x": 1, "y": [2]}) == ['update one {"x": 1, "y": [2]}']
    assert hup.run(a={"y": [2], "x": 1}) == []
    assert hup.run(a=None) == ['remove {"x": 1, "y": [2]} unset']
    assert hup.run() == []
    assert hup.run(a=2) == ["add unset 2"]


def test_false_and_empty_are_values(hup):
    hup.hook(triggers="post.update")
    runs = [hup.run(a=value) for value in (True, False, 0, {})]
    assert runs == [[], ["hook true false"], ["hook false 0"], ["hook 0 {}"]]


def test_time_and_physical_id_have_variables_of_their_own(server, hup):
    hup.hook("id", path="Config.PhysicalResourceId", action="env | grep ^CFN_.*ID= >> %(record)s")
    hup.hook("time", path="Config", action="env | grep ^CFN_.*UPDATED= >> %(record)s")
    given = [
        f"PHYSICAL_RESOURCE_ID={server.aws.instance.id}",
        "LAST_UPDATED=2024-05-06T07:08:09.250000",
    ]
    assert hup.run() == [f"CFN_NEW_{variable}" for variable in given]
    assert len(server.calls) == 1
    server.aws.details["Config"]["ResourceStatus"] = "DELETE_COMPLETE"
    assert hup.run() == [f"CFN_OLD_{variable}" for variable in given]


def test_resource_in_progress_is_left_to_a_later_pass(server, hup):
    hup.hook()
    for value, then in ((1, "hook unset 1"), (2, "hook 1 2")):
        server.aws.details["Config"]["ResourceStatus"] = "UPDATE_IN_PROGRESS"
        assert hup.run(a=value) == []
        server.aws.details["Config"]["ResourceStatus"] = "UPDATE_COMPLETE"
        assert hup.run(a=value) == [then]
    assert len(server.calls) == 4


def test_resource_that_is_refused_is_no_removal_and_holds_no_other_back(server, hup):
    server.sandbox.resources["Db"] = {"a": "db"}
    hup.hook("db", path="Db.Metadata.a")
    hup.hook()
    assert hup.run(a=1) == ["db unset db", "hook unset 1"]
    del server.sandbox.resources["Db"]
    assert hup.run(a=2) == ["hook 1 2"]
    assert "the hooks of Db wait" in hup.log
    server.aws.details["Db"]["ResourceStatus"] = "INIT_COMPLETE"
    assert hup.run(a=3) == ["hook 2 3"]


@pytest.mark.parametrize("status", [1, 75])
def test_failed_action_is_retried_at_each_pass_and_holds_no_other_back(hup, status):
    hup.hook("first", action=f"{RECORD}; exit {status}")
    hup.hook("second")
    assert hup.run(a=1) == ["first unset 1", "second unset 1"]
    assert hup.run(a=1) == ["first unset 1"]
    assert f"hook first exited with status {status}" in hup.log


def test_rollback_after_a_failed_action_runs_it_again(hup):
    hup.hook(triggers="post.update", action=f'{RECORD}; test "$CFN_NEW_METADATA" = good')
    runs = [hup.run(a=value) for value in ("good", "bad", "good", "good")]
    assert runs == [[], ["hook good bad"], ["hook good good"], []]


def test_edited_action_does_not_fire_but_another_path_starts_afresh(hup):
    hup.hook()
    hup.run(a=1, b=1)
    hup.hook(action=f"{RECORD}; true")
    assert hup.run(a=1, b=1) == []
    hup.hook(path="Config.Metadata.b")
    assert hup.run(a=1, b=1) == ["hook unset 1"]


def test_value_is_never_shell_text(hup):
    hup.hook()
    assert hup.run(a="$(exit 1); 'é' `x`") == ["hook unset $(exit 1); 'é' `x`"]


@pytest.mark.parametrize(
    ("value", "in_variable"),
    [("x" * 131054, True), ("x" * 131055, False), ("a\0b", False)],
    ids=["largest", "too large", "NUL"],
)
def test_value_that_no_variable_can_hold_is_offered_as_a_file(hup, value, in_variable):
    hup.hook(action='echo ${#CFN_NEW_METADATA} $(wc -c < "$CFN_NEW_METADATA_FILE") > %(record)s')
    assert hup.run(a=value) == [f"{len(value) * in_variable} {len(value)}"]


@pytest.mark.skipif(os.geteuid() != 0, reason="only root can change its user")
def test_runas_changes_user_and_groups_and_keeps_the_environment(server, hup, monkeypatch):
    monkeypatch.setenv("INHERITED", "kept")
    monkeypatch.chdir("/")
    hup.hook(runas="nobody", action="echo $(id -ru) $(id -u) $(id -G) $USER $INHERITED")
    hup.run(a=1)
    user = pwd.getpwnam("nobody")
    assert f"hook: {user.pw_uid} {user.pw_uid} {user.pw_gid} nobody kept\n" in hup.log


def test_runas_uses_that_users_shell_as_su_does(server, hup, monkeypatch):
    shell = server.write("/shell", f'#!/bin/sh\necho "$1 $2" > {hup.record}\n', 0o755)
    user = pwd.struct_passwd(("me", "x", os.geteuid(), os.getegid(), "", "/", shell))
    monkeypatch.setattr(pwd, "getpwnam", lambda _: user)
    hup.hook(runas="me", action="source x")
    assert hup.run(a=1) == ["-c source x"]


def test_real_tools_record_is_taken_over_without_firing_again(server, hup):
    time = {"_datetime: special_serialization: not_regular_json_": '"2024-05-06T07:08:09.250000"'}
    stored = {"same": ("Config.Metadata.a", {"x": 1}), "off": ("Config.Metadata.off", False)}
    stored |= {"time": ("Config", time), "stale": ("Config.Metadata.b", "old")}
    stored |= {"empty": ("Db.Metadata", None), "gone": ("Config.Metadata.c", 1)}
    server.sandbox.resources["Db"] = {}
    for name, (path, _) in stored.items():
        hup.hook(name, path=path)
    database = json.dumps({f"{n}|Resources.{path}": value for n, (path, value) in stored.items()})
    server.write(DATABASE, database)
    assert hup.run(a={"x": 1}, off=False, b="new") == ["gone 1 unset", "stale old new"]
    assert hup.run(a={"x": 1}, off=False, b="new") == []
    assert server.path(DATABASE).read_text() == database


@pytest.mark.parametrize("content", ["", '{"hook|', "[]", "7"])
def test_unreadable_record_counts_as_empty(server, hup, content):
    server.write(DATABASE, content)
    hup.hook()
    assert hup.run(a=1) == ["hook unset 1"]


def test_two_configurations_keep_their_own_state(server, hup, capfd):
    hup.hook()
    server.path("/etc/cfn").rename(other := server.path("/other"))
    hup.configure()
    hup.hook()
    assert [hup.run(*flags, a=1) for flags in ([], ["-c", str(other)]) * 2] == [
        *[["hook unset 1"]] * 2,
        *[[]] * 2,
    ]
    assert main(["-c", str(other), "status"]) == 1
    assert os.path.exists(capfd.readouterr().err.split()[-2] + "/state.json")


def test_state_goes_where_the_file_or_the_caller_says(server, hup):
    hup.configure(f"state-dir={server.path('/by-file')}")
    hup.hook()
    assert main(["-f"]) == main(["-f"], state_dir=str(server.path("/by-flag"))) == 0
    assert default_state_dir() == server.path("/by-file")
    assert {path.parent.name for path in server.root.rglob("state.json")} == {"by-file", "by-flag"}


@pytest.mark.parametrize(("action", "success"), [("true", True), ("echo no; exit 1", False)])
def test_handle_hears_how_the_action_went(server, hup, action, success):
    hup.configure(HANDLE)
    hup.hook(action=action)
    hup.run(a=1, handle=server.sandbox.new_handle("s3"))
    (heard,) = server.sandbox.signals
    assert heard.success == success
    assert success or heard.reason == "hook hook exited with status 1: no"


def test_handle_hears_nothing_while_any_hook_waits(server, hup):
    server.sandbox.resources["Db"] = {"a": 1}
    hup.configure(HANDLE)
    hup.hook(path="Db.Metadata.a")
    hup.run()
    server.aws.details["Db"]["ResourceStatus"] = "UPDATE_IN_PROGRESS"
    hup.run(handle=server.sandbox.new_handle("s3"))
    assert not server.sandbox.signals


def test_proxy_in_the_file_carries_the_poll_and_the_signal(server, hup):
    hup.hook()
    with Proxy() as proxy:
        hup.configure(HANDLE, f"http-proxy={proxy.origin}")
        hup.run(a=1, handle=(handle := server.sandbox.new_handle("s3")))
    assert [request.path for request in proxy.requests] == [server.aws.url, handle.split("?")[0]]
    assert server.instance_requests


def test_action_that_hangs_times_out(hup):
    hup.hook(action="sleep 600", timeout="0.1")
    hup.run(a=1)
    assert "hook hook timed out after 0.1 s" in hup.log


@pytest.mark.parametrize("stage", ["/latest/", "/cloudformation/", "/cloudformation-wait"])
def test_every_request_has_a_deadline(server, hup, stage):
    released = threading.Event()
    server.sandbox.intercept = lambda request, _: (
        released.wait() and HANG_UP if request.path.startswith(stage) else None
    )
    section = {"/latest/": "ec2", "/cloudformation/": "cfn"}.get(stage, "completion")
    server.write("/etc/collectagent/collectagent.yaml", f"{section}: {{timeout: 0.1}}")
    hup.configure(HANDLE)
    hup.hook()
    hup.run("--timeout", "1ms", a=1, handle=server.sandbox.new_handle("s3"))
    released.set()
    assert "did not answer in full within 0.1 s" in hup.log


def test_throttled_pass_tries_again_and_an_invalid_one_does_not(server, hup):
    hup.hook()
    server.aws.throttled = 1
    assert hup.run(a=1) == ["hook unset 1"]
    hup.hook(path="Web.Metadata")
    assert (hup.run(a=1), len(server.calls)) == ([], 3)
    assert "has Web" in hup.log


def test_pass_prints_nothing_and_its_log_and_state_keep_secrets(server, hup, capfd):
    hup.configure("verbose=true", f"credential-file={server.credential_file()}")
    hup.hook(
        path="Config.Metadata",
        action=f'echo "$CFN_NEW_METADATA"; cat {server.root}/etc/cfn/cfn-cr*',
    )
    os.umask(0)
    hup.run(password="marker-secret")
    assert capfd.readouterr() == ("", "")
    assert '{"password": "***"}' in hup.log and "AWSSecretKey=***" in hup.log
    made = [path for path in server.path("/var/lib/collectagent").rglob("*") if path.is_file()]
    assert {path.stat().st_mode & 0o077 for path in made} == {0}


def test_log_is_closed_to_others_and_parsable_as_the_real_one_is(server, hup):
    hup.hook(action="printf 'a\\\\nb\\\\rc'; false")
    server.write("/var/log/cfn-hup.log", "", 0o644)  # As the real one leaves it.
    hup.run(a=1)
    assert server.path("/var/log/cfn-hup.log").stat().st_mode & 0o777 == 0o640
    form = r"\d{4}-\d\d-\d\d \d\d:\d\d:\d\d,\d{3} \[([A-Z]+)\] .+"
    assert {re.fullmatch(form, line)[1] for line in hup.log.splitlines()} >= {"INFO", "ERROR"}


@pytest.mark.parametrize("flags", [["--no-daemon"], ["--foreground"], []])
@pytest.mark.parametrize(
    ("line", "path", "cause"),
    [("", "Config.Nonsense", "must be Resources"), ("credential-file=/absent", "Config", "absent")],
)
def test_mistake_exits_1_at_the_start(server, hup, capfd, flags, line, path, cause):
    hup.configure(line)
    hup.hook(path=path)
    assert (main(flags), server.sandbox.requests) == (1, [])
    assert cause in capfd.readouterr().err
    assert cause in hup.log


def test_hooks_directory_given_as_for_heat_names_the_setting(server, hup, capfd):
    hup.hook()
    assert main(["-f", "-c", str(server.path("/etc/cfn/hooks.d"))]) == 1
    assert "set cfn.dialect to heat" in capfd.readouterr().err


class TestHeatsDialect:
    @pytest.fixture(autouse=True)
    def on_heat(self, server, hup):
        server.speak_heats_dialect()
        keys = server.credential_file(server.sandbox.keys, 0o644)
        server.write("/etc/cfn/cfn-hup.conf", f"[main]\nstack=sandbox\ncredential-file={keys}\n")
        hup.hook(triggers="post.update")

    def test_first_run_and_any_change_of_the_resource_fire(self, hup):
        assert [len(hup.run(a=1, other=other)) for other in (1, 1, 2)] == [1, 0, 1]

    def test_real_tools_cache_is_taken_over(self, server, hup):
        server.write("/var/cache/heat-cfntools/last_metadata_Config", '{"a": 1}')
        assert [hup.run(a=1), hup.run(a=2)] == [[], ['hook {"a": 1} {"a": 2}']]

    def test_there_is_one_pass_without_a_flag_and_c_names_the_hooks(self, server, hup):
        server.path("/etc/cfn/hooks.d").rename(hooks := server.path("/hooks"))
        assert main(["-c", str(hooks)]) == 0
        assert hup.recorded == ['hook unset {"answer": 42}']

    @pytest.mark.parametrize(
        ("program", "start"),
        [("/bin/systemctl", "start db.service"), ("/usr/sbin/service", "db start")],
    )
    def test_stopped_service_is_started_and_told_of_each_time(self, server, hup, program, start):
        up = server.path("/db-is-up")
        cases = f"*start*) echo $* >> {hup.record}; touch {up};; *db*) test -e {up};; *web*) ;;"
        server.write(program, f'#!/bin/sh\ncase "$*" in {cases} *) exit 3;; esac\n', 0o755)
        services = {name: {"ensureRunning": "true"} for name in ("db", "web", "--all", "a;b")}
        services |= {"off": {"ensureRunning": False}, "odd": []}
        init = {"AWS::CloudFormation::Init": {"config": {"services": {"systemd": services}}}}
        hup.hook(triggers="service.restarted", action="echo told >> %(record)s")
        for _ in range(2):
            assert hup.run(**init) == [start, "told"]
            up.unlink()
        up.touch()
        assert hup.run(**init) == []
