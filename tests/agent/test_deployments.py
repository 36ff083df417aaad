"""Software deployments, against the sandbox."""

import json
import signal

import pytest

from tests.fakes.messages import Reply
from tests.harness import deployment, eventually, wait_for_polls

COUNT = 'echo run >> "$COLLECTAGENT_ROOT/count"\n'
AGENT_HOOKS = "/var/lib/heat-config/hooks"


def count(server):
    return len(server.path("count").read_text().split()) if server.path("count").exists() else 0


def results(sandbox):
    return {
        s.handle: s.body if isinstance(s.body, dict) else json.loads(s.body)
        for s in sandbox.signals
    }


@pytest.mark.parametrize("source", ["cfn", "heat", "request", "zaqar"])
def test_each_transport_carries_the_result_and_each_id_runs_once(server, sandbox, source):
    server.boot(sandbox.block(source))
    transports = ["CFN_SIGNAL", "HEAT_SIGNAL", "TEMP_URL_SIGNAL", "ZAQAR_SIGNAL", "NO_SIGNAL"]
    script = f"#!/bin/sh\n{COUNT}echo out; echo err >&2; echo 7 > $heat_outputs_path.result"
    listed = [
        deployment(sandbox, t, script, transport=t, outputs=["result", "unset"]) for t in transports
    ]
    sandbox.metadata = {"deployments": listed}
    sandbox.publish()
    server.hook("10-app")
    server.once()
    expected = {
        "result": "7\n",
        "deploy_stdout": "out\n",
        "deploy_stderr": "err\n",
        "deploy_status_code": 0,
    }
    assert results(sandbox) == dict.fromkeys(transports[:4], expected)

    server.reboot()
    sandbox.metadata = {"deployments": [*listed[1:], deployment(sandbox, "B", COUNT)]}
    sandbox.publish()
    server.once()
    assert (count(server), len(sandbox.signals), server.ran) == (6, 5, ["10-app"])
    assert not list((server.state / "scripts").glob(listed[0]["id"] + "*"))


def test_inputs_of_any_type_reach_a_script_as_text(server, sandbox):
    inputs = {"n": 5, "t": True, "none": None, "list": ["x"], "map": {"a": 1}, "text": "$(id) 'q'"}
    entry = deployment(
        sandbox,
        "d",
        '[[ 1 ]] && printf "%s|" "$n" "$t" "$none" "$list" "$map" "$text" "$j"',
        inputs=inputs,
    )
    entry["inputs"].append({"name": "j", "type": "Number", "value": 1.5})
    sandbox.metadata = {"deployments": [entry]}
    server.once()
    assert results(sandbox)["d"]["deploy_stdout"] == """5|True|None|["x"]|{"a": 1}|$(id) 'q'|1.5|"""


def test_a_failure_stops_no_other_deployment_and_a_failed_hook_stops_none(server, sandbox):
    server.hook("10-app", "exit 1")
    server.configure(deployments={"timeout": 3})  # The scripts that end have the same limit.
    configs = {"exits": "echo why >&2; exit 3", "hangs": "sleep 600", "fine": "true"}
    sandbox.metadata = {"deployments": [deployment(sandbox, *item) for item in configs.items()]}
    server.once(expect=1)
    assert [s.success for s in sandbox.signals] == [False, False, True]
    assert "timed out" in results(sandbox)["hangs"]["deploy_stderr"]
    assert server.status()["deployments"][0]["detail"] == "failed with status 3: why"


def test_ids_and_names_are_never_paths_and_output_is_trimmed(server, sandbox):
    script = "yes é | head -c 2000000; echo the end"
    entry = deployment(
        sandbox, "big", script, id="../../../escape", outputs=["../../../../etc/machine-id"]
    )
    sandbox.metadata = {"deployments": [{**entry, "name": "../a\nb"}]}
    server.configure(deployments={"timeout": 50})
    server.once()
    assert results(sandbox)["big"].keys() == {
        "deploy_stdout",
        "deploy_stderr",
        "deploy_status_code",
    }
    assert results(sandbox)["big"]["deploy_stdout"].endswith("the end\n")
    assert not list(server.root.parent.rglob("*escape*"))


def test_only_metadata_groups_merge_and_they_are_signalled_after_the_hooks(server, sandbox):
    server.hook("10-app", '[ -e "$COLLECTAGENT_ROOT/ready" ] || exit 75')
    configs = {"os-apply-config": {"app": {"a": 1}}, "Heat::Ungrouped": {"app": {"b": 2}}}
    listed = [deployment(sandbox, str(n), c, group=g) for n, (g, c) in enumerate(configs.items())]
    listed += [deployment(sandbox, "blank", "", group="os-apply-config")]
    sandbox.metadata = {"deployments": listed}
    server.once(timeout=0, expect=5)
    assert sandbox.signals == []
    server.write("ready", "")
    server.once()
    assert json.loads(server.run("get", "app").stdout) == {"a": 1, "b": 2}
    assert [s.success for s in sandbox.signals] == [True] * 3

    server.hook("10-app", "exit 4")
    sandbox.metadata = {
        "deployments": [deployment(sandbox, "new", {"c": 1}, group="os-apply-config")]
    }
    server.once(expect=1)
    assert results(sandbox)["new"]["deploy_stderr"] == "hook 10-app exited with status 4"


def test_a_component_runs_the_config_for_its_action(server, sandbox):
    def configs(*actions):
        return {
            "configs": [{"actions": [a], "tool": "script", "config": f"echo {a}"} for a in actions]
        }

    listed = [
        deployment(sandbox, "both", configs("DELETE", "CREATE"), group="component"),
        deployment(sandbox, "neither", configs("DELETE"), group="component"),
    ]
    sandbox.metadata = {"deployments": listed}
    server.once()
    assert {name: r["deploy_stdout"] for name, r in results(sandbox).items()} == {
        "both": "CREATE\n"
    }


def test_other_groups_run_heat_agents_hooks_and_every_fault_is_a_failure(server, sandbox):
    hooks = {
        "echo": """sed 's/.*"config": \\({[^}]*}\\).*/{"seen": \\1}/' """,
        "silent": "exit 1",
        "empty-json": "echo {}; exit 1",
        "leaky": "cat >&2; exit 2",
        "ansible": "exit 0",
    }
    for name, body in hooks.items():
        server.write(f"{AGENT_HOOKS}/{name}", f"#!/bin/sh\n{body}\n", 0o755)
    inputs = {"db_password": "marker-secret"}
    groups = [*hooks, "puppet", "../../../../bin/true"]
    listed = [
        deployment(sandbox, f"d{n}", {"k": 1}, group=g, inputs=inputs) for n, g in enumerate(groups)
    ]
    sandbox.metadata = {"deployments": listed}
    log = server.once(expect=1).stderr
    assert [s.success for s in sandbox.signals] == [True] + [False] * 6
    assert results(sandbox)["d0"] == {"seen": {"k": 1}}
    assert "no hook for the group puppet" in results(sandbox)["d5"]["deploy_stderr"]
    assert "db_password" in log
    assert "marker-secret" not in log + json.dumps(results(sandbox))


def test_the_markers_of_the_old_tools_are_honoured(server, sandbox):
    listed = [deployment(sandbox, name, COUNT) for name in "abc"]
    listed.append(deployment(sandbox, "d", {}, group="os-apply-config"))
    server.write(f"/var/lib/heat-config/deployed/{listed[0]['id']}.json", "")
    server.write(f"/var/run/heat-config/deployed/{listed[1]['id']}.json", "")
    server.write(f"/var/lib/os-apply-config-deployments/deployed/{listed[3]['id']}", "")
    sandbox.metadata = {"deployments": listed}
    server.once()
    assert (count(server), list(results(sandbox))) == (1, ["c"])


def test_only_the_signal_is_retried_and_only_while_the_id_is_listed(server, sandbox):
    sandbox.intercept = lambda request, _: Reply(502) if request.method != "GET" else None
    stays, leaves = (deployment(sandbox, name, COUNT) for name in ("stays", "leaves"))
    sandbox.metadata = {"deployments": [stays, leaves]}
    server.once(timeout=0, expect=4)
    assert [d["status"] for d in server.status()["deployments"]] == ["pending"] * 2
    sandbox.metadata, sandbox.intercept = {"deployments": [stays]}, None
    server.once()
    assert (count(server), list(results(sandbox))) == (2, ["stays"])


@pytest.mark.parametrize(
    ("setting", "runs", "heard"), [("fail", 1, [False]), ("rerun", 2, [True]), ("wait", 1, [])]
)
def test_a_deployment_cut_short_by_a_reboot_follows_the_setting(
    server, sandbox, setting, runs, heard
):
    server.configure(deployments={"interrupted": setting})
    crash = '[ "$(wc -l < "$COLLECTAGENT_ROOT/count")" = 2 ] || kill -KILL $PPID'
    entry = deployment(sandbox, "d", COUNT + crash)
    sandbox.metadata = {"deployments": [entry]}
    server.once(expect=-signal.SIGKILL)
    server.once(expect=int(setting == "fail"))
    assert (count(server), [s.success for s in sandbox.signals]) == (runs, heard)
    if setting == "wait":
        marker = f"/var/lib/heat-config/deployed/{entry['id']}.json"
        server.run("heat-config-notify", server.path(marker), input='{"deploy_stdout": "back"}')
        assert results(sandbox) == {"d": {"deploy_stdout": "back"}}
        assert server.status()["deployments"][0]["status"] == "done"


def test_a_scripts_own_result_is_the_only_one(server, sandbox):
    script = """echo '{"deploy_stdout": "early"}' | heat-config-notify; exit 9"""
    sandbox.metadata = {"deployments": [deployment(sandbox, "d", script)]}
    server.once()
    assert [s.success for s in sandbox.signals] == [True]


def test_deleting_a_marker_runs_its_deployment_again(server, sandbox):
    entry = deployment(sandbox, "d", COUNT, transport="NO_SIGNAL")
    sandbox.metadata = {"deployments": [entry]}
    server.start()
    eventually(lambda: count(server))
    wait_for_polls(sandbox)
    assert count(server) == 1
    (server.state / "deployments" / f"{entry['id']}.json").unlink()
    eventually(lambda: count(server) == 2)


def test_a_reboot_that_cannot_be_had_fails_the_deployment(server, sandbox):
    server.configure(reboot_command=["false"])
    sandbox.metadata = {"deployments": [deployment(sandbox, "kernel", "collectagent reboot")]}
    server.once(expect=1)
    [result] = sandbox.signals
    assert not result.success and "asked for a reboot, but" in str(result)


def test_a_stop_leaves_a_deployment_to_run_again_if_that_is_allowed(server, sandbox):
    server.configure(stop_grace=0, deployments={"interrupted": "rerun"})
    script = f"if rm {server.write('stop', '')}; then kill $PPID; sleep 60; fi"
    sandbox.metadata = {"deployments": [deployment(sandbox, "app", script)]}
    server.once(expect=143)
    assert sandbox.signals == []
    server.once()
    assert [result.success for result in sandbox.signals] == [True]
