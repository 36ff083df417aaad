import pytest

from collectagent.signals.courier import MOST_SERVER_ERRORS
from collectagent.signals.handles import for_resource
from collectagent.system import host
from tests.fakes.bucket import error
from tests.fakes.messages import Reply

CONFIG = for_resource("sandbox", "Config")


@pytest.mark.parametrize("success", [True, False])
def test_resource_hears_the_outcome(server, success):
    assert server.signal(CONFIG, success).status == "sent"
    assert [(s.handle, s.success, s.id) for s in server.sandbox.signals] == [
        ("Config", success, "web0")
    ]


@pytest.mark.parametrize("success", [True, False])
@pytest.mark.parametrize(
    "state", ["CREATE_COMPLETE", "ROLLBACK_IN_PROGRESS", "UPDATE_COMPLETE_CLEANUP_IN_PROGRESS"]
)
def test_stack_that_is_no_longer_waiting_is_no_failure(server, state, success):
    server.aws.stack_status = state
    server.aws.arn += "long" * 100
    signal = server.signal(CONFIG, success)
    assert (signal.status, signal.error) == ("not awaited", "")


def test_repeated_id_counts_as_delivered(server):
    assert [server.signal(CONFIG).status for _ in range(2)] == ["sent", "sent"]
    assert len(server.sandbox.signals) == 1


def test_success_after_a_known_failure_is_not_called_sent(server):
    server.signal(CONFIG, False)
    signal = server.signal(CONFIG, heard_before=True)
    assert signal.status == "refused"
    assert "the stack kept the first: this SUCCESS does not count" in signal.error


@pytest.mark.parametrize(
    ("state", "status"), [("INIT_COMPLETE", "pending"), ("CREATE_COMPLETE", "not awaited")]
)
def test_resource_that_is_not_waiting_is_tried_again_if_it_may_begin_to(server, state, status):
    server.aws.not_waiting.add("Config")
    server.aws.details["Config"]["ResourceStatus"] = state
    assert server.signal(CONFIG).status == status


def test_signal_that_comes_before_its_wait_condition_is_tried_again_but_not_for_ever(server):
    wait = for_resource("sandbox", "Wait")
    signal = server.signal(wait)
    assert (signal.status, signal.server_errors) == ("pending", 1)
    assert "Resource Wait does not exist for stack sandbox" in signal.error
    assert server.signal(wait, server_errors=MOST_SERVER_ERRORS - 1).status == "refused"
    server.sandbox.resources["Wait"] = {}
    assert server.signal(wait).status == "sent"


def test_error_keeps_all_that_aws_said_to_each_set_of_credentials(server):
    server.aws.instance.role, server.aws.role_is_allowed = "shop-WebRole-" + "X" * 40, False
    server.sandbox.intercept = lambda request, _: (
        error(403, "AccessDenied", "It's <not> yours")
        if request.headers.get("Authorization", "").startswith("CFN_V1")
        else None
    )
    said = server.signal(CONFIG).error
    assert "no identity-based policy allows the cloudformation:DescribeStackResource action" in said
    assert "(It's <not> yours): check that the instance identity document" in said


def test_default_id_waits_for_the_metadata_service(server):
    server.sandbox.intercept = lambda request, _: Reply(503) if "latest" in request.path else None
    signal = server.signal(CONFIG, id=host.instance_id(), settings=server.settings(server.keys))
    assert (signal.status, server.calls) == ("pending", [])


def test_validation_error_is_final_and_names_the_stack_and_the_resource(server):
    signal = server.signal(for_resource("shop", "Web"))
    assert signal.status == "refused"
    assert "stack shop is in eu-west-1 and has Web" in signal.error


def test_throttled_signal_is_tried_again(server):
    server.aws.throttled = 1
    assert [server.signal(CONFIG).status for _ in range(2)] == ["pending", "sent"]


def test_key_that_iam_does_not_know_yet_is_tried_again(server):
    settings = server.settings({**server.keys, "access_key_id": "AKIANEW"})
    assert server.signal(CONFIG, settings=settings).status == "pending"


def test_role_without_permission_is_final_and_named(server):
    server.aws.instance.role, server.aws.role_is_allowed = "web", False
    signal = server.signal(CONFIG, settings=server.settings({"role": "web"}))
    assert signal.status == "refused"
    assert "the role web is valid, and is allowed SignalResource" in signal.error


def test_default_id_gives_way_to_ec2s(server):
    server.write("/etc/machine-id", "0123456789abcdef")
    server.signal(CONFIG, id=host.instance_id())
    assert server.sandbox.signals[0].id == server.aws.instance.id


def test_id_that_cloud_init_stored_costs_no_request(server):
    server.write("/var/lib/cloud/data/instance-id", "i-0123456789abcdef0\n")
    server.signal(CONFIG, id=host.instance_id(), settings=server.settings(server.keys))
    assert server.sandbox.signals[0].id == "i-0123456789abcdef0"
    assert not server.instance_requests


def test_id_that_is_too_long_is_refused_unsent(server):
    signal = server.signal(CONFIG, id="x" * 65)
    assert (signal.status, server.calls) == ("refused", [])
    assert "1 to 64 characters" in signal.error


@pytest.mark.parametrize(("region", "advice"), [("nova", "wait condition"), ("", "cfn.region")])
def test_heat_cannot_signal_a_resource(server, region, advice):
    settings = server.settings({**server.sandbox.block()["cfn"], "region": region})
    signal = server.signal(CONFIG, settings=settings)
    assert signal.status == "refused"
    assert advice in signal.error
