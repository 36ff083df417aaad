"""What an operator does with a server that has been running for a while."""

import json
import signal

import pytest

from collectagent.state.logs import MOST_RUNS
from tests.harness import deployment, eventually, is_running, wait_for_polls
from tests.promises.looks import heard, pid_in


def test_a_failed_deployment_explains_itself(server, sandbox):
    inputs = {"size": "small", "db_password": "old-marker"}
    sandbox.metadata = {"deployments": [deployment(sandbox, "setup", "true", inputs=inputs)]}
    server.once()
    script = 'echo "got far with $db_password"; echo no space left >&2; exit 3'
    entry = deployment(
        sandbox, "setup", script, inputs={"size": "big", "db_password": "new-marker"}
    )
    sandbox.metadata = {"deployments": [entry]}
    server.once(expect=1)

    status = server.run("status", expect=1).stdout
    assert f"resource setup, action CREATE, id {entry['id']}, exit status 3" in status
    assert "    got far with ***\n    no space left\n" in status
    assert server.status()["deployments"][0]["exit_status"] == 3
    assert "changed deployments.setup.inputs.size" in server.run("history", "-n", 1).stdout
    diff, logs = server.run("diff").stdout, server.run("logs", "setup").stdout
    assert '+ deployments.setup.inputs.size: "big"' in diff
    assert "no space left" in logs
    assert "marker" not in status + diff + logs


def test_logs_keeps_the_last_runs_of_each_step(server, sandbox):
    server.hook("10-app", 'head -c 100000 /dev/zero | tr "\\0" x; cat "$COLLECTAGENT_METADATA"')
    server.hook("20-quiet", watch="nothing")
    server.write("/etc/collectagent/health.d/10-site", "#!/bin/sh\necho up\n", 0o755)
    for version in range(MOST_RUNS + 2):
        sandbox.metadata = {"version": version}
        server.once()
    runs = json.loads(server.run("logs", "10-app", "--json").stdout)
    assert [run["text"][-2] for run in runs] == ["2", "3", "4", "5", "6"]
    assert max(len(run["text"]) for run in runs) == 16 * 1024
    assert "hook 20-quiet (first): applied" in server.run("logs", "20-quiet").stdout
    assert server.run("logs", "10-site").stdout == server.run("logs", "health").stdout != ""
    assert "there are logs of" in server.run("logs", "30-typo", expect=2).stderr


def test_rerun_runs_one_hook_or_deployment_again(server, sandbox):
    server.hook("10-app")
    server.hook("20-other")
    script = 'echo "$COLLECTAGENT_REASON"; [ -e "$COLLECTAGENT_ROOT/mended" ]'
    sandbox.metadata = {"deployments": [deployment(sandbox, "setup", script)]}
    server.once(expect=1)
    server.write("mended", "")
    sandbox.deployment_inputs("NO_SIGNAL", "setup")  # It waits for a signal again.
    server.run("rerun", "setup")
    server.run("rerun", "10-app")
    server.once()
    assert [received.body["deploy_stdout"] for received in sandbox.signals] == [
        "first\n",
        "rerun\n",
    ]
    assert server.runs[2:] == [["10-app", "rerun", []]]
    assert "this server has 10-app, 20-other, setup" in server.run("rerun", "x", expect=2).stderr


@pytest.mark.parametrize("policy", ["finish", "stop"])
def test_a_long_deployment_does_not_blind_the_agent(server, sandbox, policy):
    server.configure(deployments={"withdrawn": policy})
    script = 'cd "$COLLECTAGENT_ROOT"; echo $$ > pid; until [ -e go ]; do sleep 0.02; done'
    sandbox.metadata = {"deployments": [deployment(sandbox, "slow", script)]}
    server.start()
    pid = pid_in(server.path("pid"))
    sandbox.metadata = {"version": 2, "deployments": [deployment(sandbox, "corrected", "true")]}
    eventually(lambda: "added version" in server.run("history").stdout)
    if policy == "finish":
        wait_for_polls(sandbox, 1)
        assert (is_running(pid), sandbox.signals) == (True, [])
        server.write("go", "")
    eventually(lambda: any(received.handle == "corrected" for received in sandbox.signals))
    assert not is_running(pid)


def test_a_dead_service_is_not_converged_but_a_server_that_runs_once_is(server, sandbox):
    agent = server.start()
    server.run("status", "--wait")
    agent.kill()
    agent.wait()
    assert "agent has stopped" in server.run("status", expect=3).stdout
    server.once()
    server.run("status", "--max-age", "1h")
    assert "--max-age" in server.run("status", "--max-age", "0", expect=3).stdout


def test_check_finds_a_missing_interpreter(server):
    server.write("/etc/collectagent/hooks.d/10-app", "#!/usr/bin/env no-such-ruby\n", 0o755)
    assert "no-such-ruby" in server.run("check", expect=1).stdout


def test_render_hides_the_password_that_a_failed_template_has_left_on_disk(server, sandbox):
    template = "/etc/collectagent/templates/etc/app.conf"
    for word, text, status in [("old", "login {{password}}", 0), ("new", "{{#open}}", 1)]:
        sandbox.metadata = {"password": f"{word}-marker"}
        server.write(template, text)
        server.once(expect=status)
    server.write(template, "sign in {{password}}")
    assert server.run("render").stdout.splitlines()[3:] == ["-login ***", "+sign in ***"]


@pytest.mark.parametrize("words", [["--once"], ["signal"]])
def test_a_handle_can_come_from_a_file_or_a_variable(server, sandbox, words):
    server.hook("10-app", '[ -z "$COLLECTAGENT_HANDLE" ]')
    first, second = sandbox.new_handle(), sandbox.new_handle()
    file = server.write("/handle", f"\ufeff{first}\r\n\r\n")
    server.run(*words, "--handle-file", file)
    server.env["COLLECTAGENT_HANDLE"] = second
    server.run(*words, *["--force"] * (words == ["--once"]))
    assert [received.handle for received in sandbox.signals] == [first, second]
    assert heard(sandbox) == ["SUCCESS"] * 2


@pytest.mark.parametrize("user", ["hook", "template", "nothing by name"])
def test_ignoring_a_path_is_advised_only_where_that_is_safe(server, sandbox, user):
    server.hook("10-app", **({"watch": "web"} if user == "hook" else {}))
    if user == "template":
        server.write("/etc/collectagent/templates/etc/app.conf", "{{web.port}}")
    for port in range(7):
        sandbox.metadata = {"web": {"port": port}}
        log = server.once().stderr
    for shown in (log, server.run("status").stdout, server.run("history").stdout):
        assert ("ignore: [web.port]" in shown) == (user == "nothing by name")


def test_status_says_when_the_service_has_not_read_an_edit_of_the_settings(server):
    agent = server.start()
    server.run("status", "--wait")
    server.configure(on_failure="rollback")
    assert "systemctl reload" in server.run("status").stdout
    agent.send_signal(signal.SIGHUP)
    eventually(lambda: "systemctl reload" not in server.run("status").stdout)


def test_a_scripts_text_can_be_kept_out_of_the_history(server, sandbox):
    server.configure(secrets=["deployments.*.config"])
    sandbox.metadata = {"deployments": [deployment(sandbox, "setup", "true -p a-marker")]}
    server.once()
    assert '+ deployments.setup.config: "***"' in server.run("diff").stdout


def test_check_warns_of_a_header_that_does_nothing_in_a_health_check(server):
    check = "#!/bin/sh\n# collectagent-on: boot\n"
    server.write("/etc/collectagent/health.d/10-site", check, 0o755)
    assert "do nothing" in server.run("check").stdout
