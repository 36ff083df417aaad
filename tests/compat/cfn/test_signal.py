import base64
import json
import socket
import ssl
import time

import pytest
import trustme

from collectagent.compat.cfn import signal
from tests.cloud.proxy import Proxy
from tests.fakes import Sandbox
from tests.fakes.messages import HANG_UP, Reply


@pytest.fixture
def run(server, in_process):
    return in_process(signal.main)


@pytest.fixture
def resource(server):
    return f"--stack sandbox --resource Config --region eu-west-1 --url {server.aws.url}"


@pytest.fixture
def tls(server):
    authority, context = trustme.CA(), ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    authority.issue_cert("127.0.0.1").configure_cert(context)
    with Sandbox(tls=context) as sandbox:
        yield sandbox, authority.cert_pem.bytes()


@pytest.fixture
def pauses(monkeypatch):
    """Each sleep, which moves the clock on and takes no time."""
    slept, clock = [], time.monotonic
    monkeypatch.setattr("time.sleep", slept.append)
    monkeypatch.setattr("time.monotonic", lambda: clock() + sum(slept))
    return slept


def heard(server):
    return [received.body for received in server.sandbox.signals]


@pytest.mark.parametrize("kind", ["aws", "s3"])
def test_handle_gets_the_flags_as_written(server, run, kind):
    done = run("-e 0 -r 'all set' --data blue -i web1", server.sandbox.new_handle(kind))
    assert done == (0, "CloudFormation signaled successfully with status SUCCESS\n", "")
    assert heard(server) == [
        {"Status": "SUCCESS", "Reason": "all set", "Data": "blue", "UniqueId": "web1"}
    ]
    assert not server.instance_requests


def test_failure_that_is_delivered_exits_0(server, run):
    url = base64.b64encode(server.sandbox.new_handle("s3").encode()).decode()
    assert run("-e 1", url) == (0, "CloudFormation signaled successfully with status FAILURE\n", "")
    assert heard(server)[0]["Reason"] == "Configuration failed."


@pytest.mark.parametrize(
    ("flags", "on_aws", "on_heat"),
    [
        ("", True, True),
        ("-s false", False, False),
        ("-e -9", False, False),
        ("--exit 0", True, True),
        ("--exit=3", False, False),
        ("-e 0 -s 'Wiki is set up'", True, True),
        ("-e 0 -s false", False, True),
        ("-e 00", True, False),
        ("-s True", True, False),
        ("-s maybe", None, False),
        ("-e oops", None, False),
        ("-e ''", None, True),
    ],
)
def test_outcome_is_awss_unless_the_setting_says_heats(server, run, flags, on_aws, on_heat):
    assert run(flags, server.sandbox.new_handle())[0] == (2 if on_aws is None else 0)
    server.speak_heats_dialect()
    assert run(flags, server.sandbox.new_handle()) == (0, "", "")
    expected = [outcome for outcome in (on_aws, on_heat) if outcome is not None]
    assert [received.success for received in server.sandbox.signals] == expected


def test_value_may_start_with_a_dash(server, run):
    run("-r '--force failed' -d -x", server.sandbox.new_handle())
    assert (heard(server)[0]["Reason"], heard(server)[0]["Data"]) == ("--force failed", "-x")


def test_long_reason_reaches_the_stack_as_valid_json(server, run):
    run("-e 1 -r", 'a "quoted" line\n' * 640 + "disk full", server.sandbox.new_handle("s3"))
    assert heard(server)[0]["Reason"].endswith("disk full")


def test_failure_reaches_a_swift_handle_as_a_failure(server, run):
    run("-e 1", server.sandbox.new_handle("swift"))
    assert heard(server)[0]["status"] == "FAILURE"


def test_default_id_is_ec2s(server, run):
    run("", server.sandbox.new_handle("s3"))
    assert heard(server)[0]["UniqueId"] == server.aws.instance.id


def test_default_id_on_heat_is_stable_differs_between_guests_and_costs_no_request(server, run):
    server.move_to_heat()
    for guest in ("uuid-1", "uuid-1", "uuid-2"):
        server.write("/var/lib/cloud/data/instance-id", guest)
        run("", server.sandbox.new_handle())
    assert [body["UniqueId"] for body in heard(server)] == ["uuid-1", "uuid-1", "uuid-2"]
    assert not server.instance_requests


@pytest.mark.parametrize("stored_by_cloud_init", [False, True])
def test_default_id_on_nova_is_the_uuid(server, run, stored_by_cloud_init):
    server.aws.instance.id, server.aws.instance.nova_uuid = "i-0000002a", "nova-uuid"
    if stored_by_cloud_init:
        server.move_to_heat()
        server.write("/var/lib/cloud/data/instance-id", "i-0000002a")
    run("", server.sandbox.new_handle())
    assert heard(server)[0]["UniqueId"] == "nova-uuid"


@pytest.mark.parametrize("fault", [Reply(503), Reply(429), HANG_UP])
def test_metadata_service_that_stumbles_is_asked_again(server, run, resource, pauses, fault):
    faults = [fault] * 3
    server.sandbox.intercept = lambda request, _: (
        faults.pop() if faults and request.path.endswith("/instance-id") else None
    )
    assert run(resource)[0] == 0
    assert [received.id for received in server.sandbox.signals] == [server.aws.instance.id]


@pytest.mark.parametrize(("vendor", "ids"), [("Amazon EC2\n", []), ("QEMU\n", ["machine-1"])])
def test_without_a_metadata_service_only_a_server_off_ec2_uses_another_id(
    server, run, pauses, vendor, ids
):
    server.write("/sys/class/dmi/id/sys_vendor", vendor)
    server.write("/etc/machine-id", "machine-1")
    server.sandbox.intercept = lambda request, _: HANG_UP if "/latest/" in request.path else None
    status, _, said = run("", server.sandbox.new_handle())
    assert [received.id for received in server.sandbox.signals] == ids
    assert (status, "or give --id" in said) == ((0, False) if ids else (1, True))


def test_help_asks_nobody(server, run):
    status, printed, _ = run("--help")
    assert (status, server.sandbox.requests) == (0, [])
    assert "Usage: cfn-signal" in printed


def test_resource_is_signalled_with_a_role(server, run):
    server.aws.instance.role = "web-role"
    server.sandbox.resources["WebGroup"] = {}
    line = "--exit-code 1 --stack sandbox --resource WebGroup --region eu-west-1 --role web-role"
    assert run(line, "--url", server.aws.url) == (0, "", "")
    assert [(s.handle, s.success, s.id) for s in server.sandbox.signals] == [
        ("WebGroup", False, server.aws.instance.id)
    ]
    assert "X-Amz-Security-Token" in server.calls[0].headers


def test_variables_and_an_unnamed_role_are_not_used(server, run, resource, monkeypatch):
    server.aws.instance.role = "web"
    monkeypatch.setenv("AWS_ACCESS_KEY_ID", "OTHER")
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", "for another purpose")
    assert run(resource)[0] == 0
    assert [call.headers["Authorization"][:6] for call in server.calls] == ["CFN_V1"]


def test_region_comes_from_the_arn(server, run):
    line = f"--stack {server.aws.arn} --resource Config --url {server.aws.url}"
    assert run(line, "-f", server.credential_file(), "--role", "passed-over")[0] == 0


def test_stack_that_is_no_longer_waiting_is_told_apart_and_exits_0(server, run, resource):
    server.aws.stack_status = "CREATE_COMPLETE"
    status, printed, said = run(resource)
    assert (status, printed, len(server.calls)) == (0, "", 1)
    assert f"Stack {server.aws.arn} is in CREATE_COMPLETE state and cannot be signaled" in said
    assert run(resource, "--must-be-awaited")[0] == 1


def test_resource_that_is_not_waiting_yet_is_no_delivery(server, run, resource, pauses):
    server.sandbox.resources["Config"] = None
    status, _, said = run(resource)
    assert (status, server.sandbox.signals) == (1, [])
    assert "Resource Config does not exist for stack sandbox" in said
    server.sandbox.resources["Config"] = {}
    assert (run(resource)[0], len(server.sandbox.signals)) == (0, 1)


@pytest.mark.parametrize(("first", "second", "status"), [(0, 0, 0), (1, 0, 0), (0, 1, 1)])
def test_second_signal_is_told_that_the_first_was_kept(
    server, run, resource, first, second, status
):
    server.aws.keeps_first_signal = True
    assert run(f"{resource} -e {first}") == (0, "", "")
    done = run(f"{resource} -e {second}")
    assert (done[0], len(server.sandbox.signals)) == (status, 1)
    assert "the stack kept the first" in done[2]


def test_validation_error_is_not_retried_and_names_stack_and_resource(server, run, resource):
    status, _, said = run(resource, "--stack", "shop")
    assert (status, len(server.calls)) == (1, 1)
    assert "stack shop is in eu-west-1 and has Config" in said


def test_long_throttling_is_outlasted_with_few_requests(server, run, resource, pauses):
    def throttle(*_):
        server.aws.throttled = int(sum(pauses) < 600)

    server.sandbox.intercept = throttle
    assert (run(resource)[:2], len(server.sandbox.signals)) == ((0, ""), 1)
    assert len(set(pauses)) == len(pauses) < 63  # AWS's tool would make about as many.
    assert pauses[0] <= 2 < max(pauses) <= 30


@pytest.mark.parametrize(("flag", "seconds"), [("", 3600), ("--timeout 60", 60)])
def test_endless_throttling_is_given_up(server, run, resource, pauses, flag, seconds):
    server.aws.throttled = 10**6
    assert run(f"{resource} {flag}")[0] == 1
    assert 0.5 * seconds < sum(pauses) <= seconds + 30


def test_handle_outlasts_a_reset_and_a_503(server, run, monkeypatch):
    monkeypatch.setattr("time.sleep", lambda _: None)
    faults = [HANG_UP, HANG_UP, Reply(503)]
    server.sandbox.intercept = lambda *_: faults.pop(0) if faults else None
    assert run("-i web1", server.sandbox.new_handle())[0] == 0
    assert len(heard(server)) == 1


def test_unreachable_handle_is_given_up_with_a_plain_cause(run):
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{unused.getsockname()[1]}"
        status, _, said = run("--timeout 0.1", f"http://{address}/x?Signature=hush")
    assert status == 1
    assert f"Error: cannot connect to {address} (Connection refused)" in said
    assert "hush" not in said


def test_refusal_exits_1_in_heats_dialect_too(server, run):
    server.speak_heats_dialect()
    status, _, said = run("", server.sandbox.new_handle(age=3600))
    assert status == 1
    assert "most likely expired" in said


@pytest.mark.parametrize(
    ("line", "status", "cause"),
    [
        ("", 1, "No WaitConditionHandle URL or logical resource id"),
        ("''", 1, "No WaitConditionHandle URL or logical resource id"),
        ("--resource Web", 1, "must specify a stack name"),
        ("--resource Web --stack s http://127.0.0.1:1/", 1, "Cannot specify both"),
        ("not-a-url", 1, "not a handle"),
        ("--resource Web --stack s --access-key k", 1, "give both"),
        ("--resource Web --stack s -i 1 --url http://127.0.0.1:1 -f /absent", 1, "credential file"),
        ("--resource Web --stack s -i 1 --region nova", 1, "not an AWS region"),
        ("--timeout soon", 2, "not a duration"),
        ("--bogus", 2, "no such option"),
    ],
)
def test_mistake_is_named_before_any_request(server, run, line, status, cause):
    done = run(line)
    assert (done[0], done[1], server.sandbox.requests) == (status, "", [])
    assert cause in done[2]


def test_private_ca_comes_from_the_variable_or_the_file(server, run, tls, monkeypatch):
    sandbox, pem = tls
    assert "not trusted" in run("--timeout 1ms", sandbox.new_handle())[2]
    assert run("-k", sandbox.new_handle())[0] == 0
    monkeypatch.setenv("CA_OVERRIDE", server.write("/ca.pem", pem))
    assert run("", sandbox.new_handle())[0] == 0
    monkeypatch.delenv("CA_OVERRIDE")
    server.write("/etc/cfn/ca-override.pem", pem)
    assert run("", sandbox.new_handle())[0] == 0


@pytest.mark.parametrize("by_flag", [True, False])
def test_proxy_carries_the_signal_and_nothing_else(server, run, by_flag):
    with Proxy() as proxy:
        if not by_flag:
            settings = json.dumps({"http_proxy": proxy.origin})
            server.write("/etc/collectagent/collectagent.yaml", settings)
        run(f"--http-proxy {proxy.origin}" if by_flag else "", url := server.sandbox.new_handle())
    assert [request.target for request in proxy.requests] == [url]
    assert heard(server)[0]["UniqueId"] == server.aws.instance.id


def test_mistake_in_the_agents_file_costs_no_signal(server, run):
    server.write("/etc/collectagent/collectagent.yaml", "polling_interval: soon\n")
    status, _, said = run("", server.sandbox.new_handle())
    assert (status, len(heard(server))) == (0, 1)
    assert "going on without that file" in said
