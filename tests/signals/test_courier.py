import socket

import pytest

from collectagent.cloud.client import Cloud
from collectagent.core.records import BY_HAND, Signal
from collectagent.signals import handles
from collectagent.signals.courier import MOST_SERVER_ERRORS, Courier
from tests.fakes.messages import HANG_UP, Reply

KINDS = ["aws", "s3", "swift", "token", "cfn", "heat", "zaqar"]
TRANSPORTS = ["CFN_SIGNAL", "TEMP_URL_SIGNAL", "HEAT_SIGNAL", "ZAQAR_SIGNAL"]


def deployment(server, transport):
    inputs = server.sandbox.deployment_inputs(transport, "app")
    return handles.for_deployment({item["name"]: item["value"] for item in inputs})


def answer_with(server, reply):
    server.sandbox.intercept = lambda *_: reply


@pytest.mark.parametrize("success", [True, False])
@pytest.mark.parametrize("kind", KINDS)
def test_every_kind_of_handle_hears_the_outcome(server, kind, success):
    handle = server.sandbox.new_handle(kind)
    assert server.signal(handle, success, reason='a "b"\né', data="blue").status == "sent"
    (heard,) = server.sandbox.signals
    assert (heard.success, heard.id, heard.reason) == (success, "web0", 'a "b"\né')
    assert heard.data == "blue"


@pytest.mark.parametrize("transport", TRANSPORTS)
def test_every_transport_of_a_deployment_hears_its_failure(server, transport):
    result = {"deploy_stdout": "", "deploy_stderr": "", "deploy_status_code": 3, "port": 80}
    signal = server.signal(deployment(server, transport), False, deployment="id", data=result)
    assert signal.status == "sent"
    assert [(s.success, s.data) for s in server.sandbox.signals] == [(False, {"port": 80})]


@pytest.mark.parametrize("kind", KINDS + TRANSPORTS)
def test_signal_outlasts_a_reset_and_a_503(server, kind):
    faults = [HANG_UP, HANG_UP, Reply(503)]
    server.sandbox.intercept = lambda request, _: (
        faults.pop(0) if faults and b"password" not in request.body else None
    )
    handle = server.sandbox.new_handle(kind) if kind in KINDS else deployment(server, kind)
    assert [server.signal(handle).status for _ in range(3)] == ["pending", "pending", "sent"]
    assert len(server.sandbox.signals) == 1


@pytest.mark.parametrize("kind", ["aws", "s3"])
def test_signed_url_arrives_byte_for_byte_without_a_content_type(server, kind):
    url = server.sandbox.new_handle(kind)
    server.signal(url)
    (request,) = server.sandbox.requests
    assert "%3A" in url and "%3D" in url
    assert server.sandbox.origin + request.target == url
    assert "Content-Type" not in request.headers


def test_deployment_is_posted_as_json(server):
    server.signal(deployment(server, "CFN_SIGNAL"))
    assert [(r.method, r.media_type) for r in server.sandbox.requests] == [
        ("POST", "application/json")
    ]


@pytest.mark.parametrize("kind", KINDS)
def test_same_id_sent_twice_is_delivered_twice(server, kind):
    handle = server.sandbox.new_handle(kind)
    assert [server.signal(handle).status for _ in range(2)] == ["sent", "sent"]
    assert {signal.id for signal in server.sandbox.signals} == {"web0"}


@pytest.mark.parametrize(
    ("kind", "age", "cause"),
    [
        ("aws", 20 * 60, "20 minutes ago"),
        ("token", 2 * 3600, "token has most likely expired"),
    ],
)
def test_expired_handle_is_refused_for_good_with_the_likely_cause(server, kind, age, cause):
    signal = server.signal(server.sandbox.new_handle(kind, age=age))
    assert signal.status == "refused"
    assert cause in signal.error
    assert "Signature=" not in signal.error


@pytest.mark.parametrize(
    ("reply", "status", "cause"),
    [
        (Reply(404), "refused", "deleted"),
        (Reply(403), "pending", "expired or been replaced"),
        (Reply(403, b"<html>Blocked</html>"), "pending", "a proxy"),
        (Reply(200, b"<html>Log in</html>"), "pending", "web page"),
        (Reply(400, b"<Error><Code>RequestTimeout</Code></Error>"), "pending", "RequestTimeout"),
        (Reply(408), "pending", "408"),
        (Reply(429), "pending", "429"),
        (Reply(502), "pending", "502"),
        (Reply(302, b"", {"Location": "/login"}), "pending", "redirects"),
    ],
)
def test_reply_decides_whether_to_try_again(server, reply, status, cause):
    answer_with(server, reply)
    signal = server.signal(server.sandbox.new_handle())
    assert signal.status == status
    assert cause in signal.error


def test_only_a_long_run_of_500s_ends_the_retries(server):
    answer_with(server, Reply(500))
    courier = Courier(server.settings(), Cloud())
    signal = Signal(server.sandbox.new_handle(), "", "", "web0", True)
    signal = courier.attempt(signal._replace(server_errors=MOST_SERVER_ERRORS - 2))
    assert (signal.status, courier.attempt(signal).status) == ("pending", "refused")


def test_closed_port_is_named_and_tried_again(server):
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{unused.getsockname()[1]}"
        signal = server.signal(f"http://{address}/v1/waitcondition/x?Signature=hush")
    assert signal.status == "pending"
    assert f"cannot connect to {address}" in signal.error
    assert "hush" not in signal.error


def test_login_that_keystone_refuses_is_final(server):
    handle = {**deployment(server, "HEAT_SIGNAL"), "deploy_password": "wrong"}
    assert server.signal(handle).status == "refused"


def test_deployment_without_a_transport_is_not_awaited(server):
    assert server.signal(deployment(server, "NO_SIGNAL")).status == "not awaited"
    assert not server.sandbox.requests


def test_expired_handle_of_awss_is_not_awaited_but_a_command_is_told(server):
    handle = server.sandbox.new_handle("s3", age=25 * 3600)
    assert server.signal(handle).status == "not awaited"
    assert "Request has expired" in server.signal(handle, author=BY_HAND).error
