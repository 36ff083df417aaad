from pathlib import Path

import pytest

from collectagent.cloud import aws_signers
from collectagent.config.settings import Cfn
from collectagent.errors import ConfigError, Unavailable
from collectagent.system.log import mask
from tests import ec2
from tests.cloud.proxy import Proxy
from tests.ec2 import METADATA
from tests.fakes.messages import HANG_UP, Reply

server = ec2.server
FILE = "AWSAccessKeyId=EXAMPLEKEYID\nAWSSecretKey=example/secret+with=signs\n"


def poll(server, source):
    """Who the request that succeeded said it came from."""
    assert source.fetch({}).document == METADATA
    scheme, _, proof = server.calls[-1].headers["Authorization"].partition(" ")
    return scheme if scheme == "CFN_V1" else proof.removeprefix("Credential=").partition("/")[0]


def break_metadata_service(server, reply, methods=("GET", "PUT")):
    server.sandbox.intercept = lambda request, _: (
        reply if request.path.startswith("/latest/") and request.method in methods else None
    )


def test_credentials_come_from_the_first_place_that_has_any(server, monkeypatch):
    server.aws.keys |= {"FILE": "f", "VARIABLE": "v"}
    assert poll(server, server.source()) == "CFN_V1"
    server.aws.instance.role = "web"
    assert poll(server, server.source()) in server.aws.instance.sessions
    monkeypatch.setenv("AWS_ACCESS_KEY_ID", "VARIABLE")
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", "v")
    assert poll(server, server.source()) == "VARIABLE"
    named = {"instance_identity": True}
    assert poll(server, server.source(named)) == "CFN_V1"
    named |= {"role": "web"}
    assert poll(server, server.source(named)) in server.aws.instance.sessions
    named |= {"credential_file": server.credential_file({"FILE": "f"})}
    assert poll(server, server.source(named)) == "FILE"
    assert poll(server, server.source(named | server.keys)) == server.key


def test_variables_may_hold_a_session(server, monkeypatch):
    server.aws.instance.role = "web"
    key = poll(server, server.source())
    monkeypatch.setenv("AWS_ACCESS_KEY_ID", key)
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", server.aws.instance.sessions[key].secret)
    monkeypatch.setenv("AWS_SESSION_TOKEN", server.aws.instance.sessions[key].token)
    assert poll(server, server.source()) == key


def test_half_a_pair_of_variables_is_an_error(server, monkeypatch):
    monkeypatch.setenv("AWS_ACCESS_KEY_ID", "VARIABLE")
    with pytest.raises(Unavailable, match="set both, or neither"):
        server.source().fetch({})


def test_keys_never_ask_the_metadata_service(server):
    poll(server, server.source(server.keys))
    assert not server.instance_requests


def test_role_for_other_purposes_gives_way_once_to_the_identity_document(server):
    server.aws.instance.role, server.aws.role_is_allowed = "ssm", False
    source = server.source()
    assert [poll(server, source) for _ in range(3)] == ["CFN_V1"] * 3
    assert len(server.calls) == 4


def test_role_is_fetched_once_by_imdsv2_and_its_secrets_are_masked(server):
    server.aws.instance.role, server.aws.instance.tokens_required = "web", False
    source = server.source({"role": "web"})
    (key,) = {poll(server, source) for _ in range(3)}
    put, get = server.instance_requests
    assert (put.method, get.method) == ("PUT", "GET")
    assert "X-aws-ec2-metadata-token" in get.headers
    session = server.aws.instance.sessions[key]
    assert mask(f"{session.secret} {session.token}") == "*** ***"


def test_role_is_renewed_before_it_expires_and_kept_while_that_fails(server):
    server.aws.instance.role, server.aws.instance.role_lifetime = "web", 600
    source = server.source({"role": "web"})
    first, second = poll(server, source), poll(server, source)
    break_metadata_service(server, Reply(500))
    assert first != second == poll(server, source)


def test_role_whose_keys_were_revoked_is_fetched_again(server):
    server.aws.instance.role = "web"
    source = server.source({"role": "web"})
    first = poll(server, source)
    server.aws.instance.sessions.clear()
    assert poll(server, source) != first


@pytest.mark.parametrize("reply", [Reply(403), HANG_UP])
def test_imdsv1_serves_where_no_token_can_be_had(server, reply):
    server.aws.instance.tokens_required = False
    break_metadata_service(server, reply, ["PUT"])
    assert poll(server, server.source()) == "CFN_V1"


@pytest.mark.parametrize(
    ("reply", "cause"),
    [
        (None, "has no role called web"),
        (Reply(200, b'{"Code": "AssumeRoleUnauthorizedAccess"}'), "may EC2 assume it"),
        (HANG_UP, "off EC2, give keys"),
    ],
)
def test_role_that_cannot_be_had_is_explained(server, reply, cause):
    break_metadata_service(server, reply, ["GET"])
    with pytest.raises(Unavailable, match=cause):
        server.source({"role": "web"}).fetch({})


def test_metadata_service_may_be_switched_off(server, monkeypatch):
    monkeypatch.setenv("AWS_EC2_METADATA_DISABLED", "true")
    with pytest.raises(Unavailable, match="AWS_EC2_METADATA_DISABLED"):
        server.source().fetch({})
    assert not server.sandbox.requests


def test_setting_beats_the_variable_for_the_metadata_service(server, monkeypatch):
    monkeypatch.setenv("AWS_EC2_METADATA_SERVICE_ENDPOINT", "http://127.0.0.1:1")
    source = server.source(ec2={"metadata_url": f"{server.sandbox.origin}/latest/meta-data"})
    assert poll(server, source) == "CFN_V1"


def test_proxy_never_sees_the_metadata_service(server, monkeypatch):
    server.aws.instance.role = "web"
    with Proxy() as proxy:
        monkeypatch.setenv("http_proxy", proxy.origin)
        poll(server, server.source(http_proxy=proxy.origin))
    assert [request.path for request in proxy.requests] == [server.aws.url]


@pytest.mark.parametrize("hours", [-30, 1])
def test_wrong_clock_is_corrected_once_from_the_reply(server, hours):
    server.aws.clock_ahead = hours * 3600
    source = server.source(server.keys)
    assert [poll(server, source) for _ in range(2)] == [server.key] * 2
    assert len(server.calls) == 3


@pytest.mark.parametrize(
    "text",
    [
        FILE,
        FILE.strip(),
        "\ufeff" + FILE.replace("\n", "\r\n"),
        "# ours\n\n[default]\n  " + FILE.replace("Id=", "Id = ").replace("\n", " \n"),
        FILE.replace("AWSSecretKey=", 'awssecretkey="').replace("signs", 'signs"'),
        "AWSSecretKey=old\n" + FILE.replace("KEYID", "KEYID # ours"),
    ],
)
def test_credential_file_is_read_as_people_save_it(server, text):
    found = aws_signers.read_credential_file(Path(server.write("keys", text)), Cfn())
    assert found == ("EXAMPLEKEYID", "example/secret+with=signs")


@pytest.mark.parametrize(
    ("content", "mode", "cause"),
    [
        (FILE, 0o640, "chmod 600"),
        (FILE.partition("\n")[0], 0o600, "needs a line AWSSecretKey="),
        (FILE.replace("KEYID", "KEY ID"), 0o600, "no space in the value"),
        (FILE.encode("utf-16"), 0o600, "not UTF-8"),
    ],
)
def test_bad_credential_file_is_refused_with_its_cause(server, content, mode, cause):
    with pytest.raises(ConfigError, match=cause):
        aws_signers.read_credential_file(Path(server.write("keys", content, mode)), Cfn())


def test_a_secret_from_heat_keeps_its_punctuation(server):
    path = Path(server.write("keys", "AWSAccessKeyId=a\nAWSSecretKey=#b!@#%^&*\n"))
    assert aws_signers.read_credential_file(path, Cfn()).secret == "#b!@#%^&*"


def test_heats_dialect_takes_a_credential_file_of_any_mode(server):
    path = Path(server.write("keys", FILE, 0o644))
    assert aws_signers.read_credential_file(path, Cfn(dialect="heat")).name == "EXAMPLEKEYID"
