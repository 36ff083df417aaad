"""Every way to receive metadata and every way to answer, on real Heat, Swift and Zaqar.

tests/agent/test_deployments.py has every pair of the two, against the sandbox.
"""

import signal

import pytest

from tests.harness import eventually
from tests.interop.cloud import TRANSPORTS

# No source is paired with its own service, so neither can lean on what the other has set up.
SIGNALS = {
    "CFN_SIGNAL": "zaqar",
    "HEAT_SIGNAL": "request",
    "TEMP_URL_SIGNAL": "heat",
    "ZAQAR_SIGNAL": "cfn",
}


@pytest.fixture
def serve(cloud, new_guest):
    """A stack of deployments.yaml, and its server with a hook for each of two settings."""

    def start(source, signal_transport="CFN_SIGNAL"):
        stack = cloud.create(
            "deployments.yaml",
            config_transport=TRANSPORTS[source],
            signal_transport=signal_transport,
        )
        guest = new_guest(stack.boot_metadata("server"))
        guest.hook("50-message", watch="greeter.message")
        guest.hook("60-port", watch="greeter.port")
        guest.serve()
        return stack, guest

    return start


def messages_applied(guest):
    runs = (changes for name, _, changes in guest.runs if name == "50-message")
    return [change["new"] for changes in runs for change in changes]


def sources_in_use(guest):
    return [source["name"] for source in guest.status()["sources"] if source["name"] != "local"]


def complete_update(stack, guest, message):
    before = len(guest.runs)
    stack.update(message=message)
    assert stack.outputs("UPDATE_COMPLETE")["result"] == f"{message}-first-second"
    change = {"path": "greeter.message", "kind": "changed", "old": "hello", "new": message}
    assert guest.runs[before:] == [["50-message", "change", [change]]]


def test_deployments_succeed_update_and_fail_over_every_source_and_signal_transport(serve):
    pairs = {transport: serve(source, transport) for transport, source in SIGNALS.items()}

    def all_outputs(status, key):
        return {name: stack.outputs(status)[key] for name, (stack, _) in pairs.items()}

    def everywhere(value):
        return dict.fromkeys(SIGNALS, value)

    assert all_outputs("CREATE_COMPLETE", "result") == everywhere("hello-first-second")
    assert all_outputs("CREATE_COMPLETE", "first_stdout") == everywhere("appended first\n")

    for stack, _ in pairs.values():
        stack.update(message="again")
    assert all_outputs("UPDATE_COMPLETE", "result") == everywhere("again-first-second")
    for _, guest in pairs.values():
        assert messages_applied(guest) == ["hello", "again"]

    for stack, _ in pairs.values():
        stack.update(exit_code=3)
    for stack, guest in pairs.values():
        shown = stack.wait()
        assert shown["status"] == "UPDATE_FAILED"
        assert "resources.first" in shown["reason"] and "status code: 3" in shown["reason"]
        assert guest.logs().count("10-first: appended first") == 3
        assert guest.logs().count("20-second: appended second") == 2


def test_deployments_run_though_no_signal_is_wanted(serve):
    pairs = [serve(source, "NO_SIGNAL") for source in TRANSPORTS]
    for stack, guest in pairs:
        stack.outputs("CREATE_COMPLETE")
        eventually(lambda guest=guest: "appended second" in guest.logs(), "the second script")
        eventually(lambda guest=guest: messages_applied(guest) == ["hello"], "the hook")
        assert "PUT " not in guest.logs() and "/signal" not in guest.logs()


def test_no_parallel_deployment_is_lost_when_zaqars_messages_overtake_each_other(cloud, new_guest):
    """About two queues in five end with an older version than they have held."""
    stacks = [cloud.create("parallel.yaml", config_transport="ZAQAR_MESSAGE") for _ in range(4)]
    for stack in stacks:
        eventually(lambda s=stack: len(s.boot_metadata("server")["deployments"]) == 6, "six offers")
    for stack in stacks:
        new_guest(stack.metadata("server")).serve()
    for stack in stacks:
        stack.outputs("CREATE_COMPLETE")


@pytest.mark.parametrize(
    ("old", "new"), [("cfn", "request"), ("heat", "cfn"), ("heat", "request"), ("heat", "zaqar")]
)
def test_switch_is_followed_with_no_restart_no_hook_run_and_no_stale_value(serve, old, new):
    stack, guest = serve(old)
    stack.outputs("CREATE_COMPLETE")
    runs = guest.runs
    stack.update(config_transport=TRANSPORTS[new])
    stack.outputs("UPDATE_COMPLETE")
    eventually(lambda: sources_in_use(guest) == [new], f"the switch to {new}")
    guest.await_requests()
    assert guest.runs == runs
    complete_update(stack, guest, "switched")
    assert guest.run("get", "greeter.message").stdout.strip() == "switched"
    assert guest.agent.poll() is None


def test_old_transport_stays_in_use_when_heat_announces_a_login_that_it_never_made(serve):
    stack, guest = serve("cfn")
    stack.outputs("CREATE_COMPLETE")
    stack.update(config_transport=TRANSPORTS["heat"])
    stack.outputs("UPDATE_COMPLETE")
    eventually(lambda: "Keystone refuses" in guest.logs(), "the refusal")
    guest.stop()
    guest.serve()
    complete_update(stack, guest, "still here")
    assert sources_in_use(guest) == ["cfn"]


def test_old_transport_stays_in_use_when_the_switch_fails_in_heat(serve):
    stack, guest = serve("cfn")
    stack.outputs("CREATE_COMPLETE")
    stack.update(config_transport=TRANSPORTS["zaqar"])
    stack.outputs("UPDATE_FAILED")
    eventually(lambda: "Keystone refuses" in guest.logs(), "the refusal")
    assert sources_in_use(guest) == ["cfn"]


@pytest.mark.parametrize("old", ["request", "zaqar"])
def test_switch_that_heat_does_not_announce_takes_the_new_block_and_a_sighup(serve, old):
    stack, guest = serve(old)
    stack.outputs("CREATE_COMPLETE")
    runs = guest.runs
    stack.update(config_transport=TRANSPORTS["cfn"])
    stack.outputs("UPDATE_COMPLETE")
    guest.await_requests()
    assert sources_in_use(guest) == [old]

    block = stack.metadata("server")["os-collect-config"]
    guest.pace(collectors=block["collectors"], cfn=block["cfn"])
    guest.agent.send_signal(signal.SIGHUP)
    eventually(lambda: sources_in_use(guest) == ["cfn"], "the switch to cfn")
    guest.await_requests()
    assert guest.runs == runs
    complete_update(stack, guest, "by hand")
