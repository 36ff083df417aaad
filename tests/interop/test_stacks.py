"""Wait conditions on real Heat, completed by the real command."""

import json

import pytest

from tests.harness import eventually

CONFIG = "NovaCompute0Config"
REPORT = 'printf "user %s" "$(collectagent get rabbit.username)" > "$COLLECTAGENT_OUTPUT"'
# The template, its parameters, and the attribute that a boot script would be given.
NATIVE_HANDLES = {
    "token": ("native-wait.yaml", {}, "curl_cli"),
    "token-map": ("native-wait.yaml", {}, None),
    "cfn": ("native-wait.yaml", {"signal_transport": "CFN_SIGNAL"}, "signal"),
    "heat": ("native-wait.yaml", {"signal_transport": "HEAT_SIGNAL"}, "signal"),
    "zaqar": ("native-wait.yaml", {"signal_transport": "ZAQAR_SIGNAL"}, "signal"),
    "swift-curl": ("swift-wait.yaml", {}, "curl_cli"),
    "swift-url": ("swift-wait.yaml", {}, "ref"),
}


def native_stack(cloud, kind, **more):
    template, parameters, attribute = NATIVE_HANDLES[kind]
    stack = cloud.create(template, **parameters, **more)
    offer = stack.boot_metadata("config")["handle"]
    pair = json.dumps({key: offer[key] for key in ("endpoint", "token")})
    return stack, offer[attribute] if attribute else pair


def test_boot_block_alone_completes_the_stack_with_the_hooks_output(cloud, new_guest):
    stack = cloud.create("compute.yaml")
    guest = new_guest(stack.boot_metadata(CONFIG))
    guest.hook("50-rabbit", REPORT)
    guest.once()
    assert json.loads(stack.outputs("CREATE_COMPLETE")["CompletionData"]) == {
        "host-1": "user guest"
    }


def test_only_a_real_change_runs_the_hook(cloud, new_guest):
    stack = cloud.create("compute.yaml")
    guest = new_guest(stack.boot_metadata(CONFIG))
    guest.hook(
        "50-meddler",
        """
        for file in "$COLLECTAGENT_METADATA" "$COLLECTAGENT_PREVIOUS" "$OS_CONFIG_FILES"; do
            file=${file%%:*}
            chmod u+w "$file" && echo '{"edited": true}' > "$file" || exit 1
        done
        """,
    )
    guest.serve()
    stack.outputs("CREATE_COMPLETE")

    stack.update(RabbitPassword="second-password")
    stack.outputs("UPDATE_COMPLETE")
    guest.await_requests()
    change = {"kind": "changed", "old": "first-password", "new": "second-password"}
    assert guest.runs[1:] == [["50-meddler", "change", [{"path": "rabbit.password", **change}]]]

    stack.update()
    stack.outputs("UPDATE_COMPLETE")
    guest.await_requests()
    assert guest.stop() == 0
    guest.serve()
    guest.await_requests()
    assert len(guest.runs) == 2
    assert "second-password" not in guest.logs()


def test_failing_hook_fails_the_stack_and_is_named(cloud, new_guest):
    stack = cloud.create("compute.yaml")
    guest = new_guest(stack.boot_metadata(CONFIG))
    guest.hook("50-broken", 'echo "no \\"broker\\" here" >&2; exit 3')
    guest.once(expect=1)
    shown = stack.wait()
    assert shown["status"] == "CREATE_FAILED"
    assert "50-broken" in shown["reason"] and 'no "broker" here' in shown["reason"]


def test_update_wait_completes_on_create_and_on_each_update(cloud, new_guest):
    stack = cloud.create("update-wait.yaml")
    guest = new_guest(stack.boot_metadata("config"))
    guest.hook(
        "50-revision", 'printf "r%s" "$(collectagent get revision)" > "$COLLECTAGENT_OUTPUT"'
    )
    guest.serve()
    assert json.loads(stack.outputs("CREATE_COMPLETE")["data"]) == {"host-1": "r1"}
    # The second update brings a new handle and nothing else.
    for revision, runs in [("2", 2), ("2", 2), ("3", 3)]:
        stack.update(revision=revision)
        assert json.loads(stack.outputs("UPDATE_COMPLETE")["data"]) == {"host-1": f"r{revision}"}
        assert len(guest.runs) == runs


def test_count_takes_three_hosts_and_not_one_host_three_times(cloud, new_guest):
    stack = cloud.create("compute.yaml", Count=3)
    boot_data = stack.boot_metadata(CONFIG)
    first, *others = (new_guest(boot_data) for _ in range(3))
    first.hook("50-rabbit", REPORT)
    first.once()
    for again in ("second time", "third time"):
        first.run("signal", "--data", again)
    stored = stack.metadata("CompletionHandle")
    assert {host: signal["Data"] for host, signal in stored.items()} == {"host-1": "third time"}
    for guest in others:
        assert stack.status == "CREATE_IN_PROGRESS"
        guest.once()
    data = json.loads(stack.outputs("CREATE_COMPLETE")["CompletionData"])
    assert sorted(data) == ["host-1", "host-2", "host-3"]


@pytest.mark.parametrize("kind", NATIVE_HANDLES)
def test_native_handle_takes_success_from_a_hook_and_by_hand(cloud, new_guest, kind):
    stack, handle = native_stack(cloud, kind)
    by_hook, by_hand = new_guest(), new_guest()
    by_hook.hook("50-work", 'printf "é \\"done\\"" > "$COLLECTAGENT_OUTPUT"')
    by_hook.once("--handle", handle)
    by_hand.run("signal", "--handle", handle, "--data", "by hand")
    data = json.loads(stack.outputs("CREATE_COMPLETE")["data"])
    assert data == {"host-1": 'é "done"', "host-2": "by hand"}


@pytest.mark.parametrize("kind", NATIVE_HANDLES)
def test_native_handle_takes_failure(cloud, new_guest, kind):
    stack, handle = native_stack(cloud, kind, count=1)
    guest = new_guest()
    guest.hook("50-broken", "exit 3")
    guest.once("--handle", handle, expect=1)
    shown = stack.wait()
    assert shown["status"] == "CREATE_FAILED"
    assert "50-broken" in shown["reason"]


def test_failure_appended_to_curl_cli_fails_the_stack(cloud, new_guest):
    stack, curl_cli = native_stack(cloud, "token", count=1)
    appended = """ --data-binary '{"status": "FAILURE", "reason": "no disk"}'"""
    new_guest().run("signal", "--handle", curl_cli + appended)
    shown = stack.wait()
    assert shown["status"] == "CREATE_FAILED" and "no disk" in shown["reason"]


def test_resource_that_heat_has_not_built_yet_is_waited_for(cloud, new_guest):
    stack = cloud.create("late-config.yaml")
    boot_data = stack.boot_metadata("server")
    guest = new_guest(boot_data)
    guest.hook("50-work")
    guest.serve()
    guest.await_requests(count=2)
    assert guest.runs == []
    new_guest().run("signal", "--handle", boot_data["gate"])
    stack.outputs("CREATE_COMPLETE")
    [[_, reason, changes]] = eventually(lambda: guest.runs)
    assert (reason, [change["path"] for change in changes]) == ("first", ["address"])
