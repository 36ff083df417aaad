"""botocore, as the judge of our signatures, our endpoints and the sandbox's AWS."""

import calendar
import json
import os
import sys
from urllib.parse import quote, urlencode

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from collectagent.cloud import aws_regions
from collectagent.cloud.aws_signers import Keys
from collectagent.errors import ConfigError
from tests import ec2
from tests.ec2 import METADATA

if sys.version_info >= (3, 10):
    import botocore.session
    from botocore.auth import SigV4Auth
    from botocore.awsrequest import AWSRequest
    from botocore.config import Config
    from botocore.credentials import Credentials
    from botocore.exceptions import ClientError
    from botocore.utils import InstanceMetadataFetcher
else:
    pytestmark = pytest.mark.skip(reason="botocore and the agent need different urllib3s here")

server = ec2.server
AWKWARD = st.text("aZ0 ~*+/:%&=;?#'\"é😀\t", max_size=12)
ORIGINS = ["https://cfn.test", "https://cfn.test:443", "http://cfn.test:443", "http://[::1]:8000"]


@pytest.fixture(scope="module")
def session():
    session = botocore.session.Session()
    session.set_config_variable("config_file", os.devnull)
    session.set_config_variable("credentials_file", os.devnull)
    return session


@pytest.fixture
def client(session, server):
    def make(key=server.key, secret=server.secret, token=None, region=server.aws.region):
        once = Config(retries={"total_max_attempts": 1})
        credentials = {"aws_access_key_id": key, "aws_secret_access_key": secret}
        credentials |= {"aws_session_token": token, "endpoint_url": server.aws.url}
        return session.create_client("cloudformation", region, config=once, **credentials)

    return make


def describe(client, stack="sandbox", resource="Config"):
    return client.describe_stack_resource(StackName=stack, LogicalResourceId=resource)


def refusal(call, *arguments, **named):
    with pytest.raises(ClientError) as error:
        call(*arguments, **named)
    found = error.value.response
    return found["ResponseMetadata"]["HTTPStatusCode"], found["Error"]["Code"]


@settings(derandomize=True, database=None, deadline=None, max_examples=150)
@given(
    origin=st.sampled_from(ORIGINS),
    path=st.sampled_from(["/", "/v1/", "/heat-api-cfn/v1/", "/a%20b/~c/"]),
    stack=AWKWARD,
    identity=AWKWARD,
    secret=AWKWARD.filter(bool),
    token=st.sampled_from(["", "Fw/oG+ZXIv=="]),
    now=st.sampled_from([(2024, 2, 29, 23, 59, 59), (2039, 1, 1, 0, 0, 0)]),
)
def test_signature_is_botocores(origin, path, stack, identity, secret, token, now):
    query = urlencode({"UniqueId": identity, "StackName": stack}, quote_via=quote)
    url = f"{origin}{path}?{query}"
    ours = Keys("AKID", secret, token).headers(url, "cn-north-1", calendar.timegm(now))
    request = AWSRequest("GET", url, {k: v for k, v in ours.items() if k != "Authorization"})
    request.context["timestamp"] = "{}{:02}{:02}T{:02}{:02}{:02}Z".format(*now)
    judge = SigV4Auth(Credentials("AKID", secret), "cloudformation", "cn-north-1")
    text = judge.string_to_sign(request, judge.canonical_request(request))
    assert ours["Authorization"].endswith(f"Signature={judge.signature(text, request)}")
    assert ours.get("x-amz-security-token", "") == token


def test_endpoint_is_botocores_in_every_region(session):
    known = session.get_component("data_loader").load_data("endpoints")["partitions"]
    expected = {
        region: f"https://cloudformation.{region}.{partition['dnsSuffix']}/"
        for partition in known
        for region in partition["regions"]
    }
    assert {"cn-northwest-1", "us-gov-west-1"} < expected.keys()
    assert {region: aws_regions.endpoint(region) for region in expected} == expected


@pytest.mark.parametrize("region", ["nova", "eu-west-1a", "evil.test/", "eu-west-1\n"])
def test_what_is_no_region_never_becomes_a_host(region):
    with pytest.raises(ConfigError, match="not an AWS region"):
        aws_regions.endpoint(region)


def test_botocore_reads_the_sandboxs_description(server, client):
    detail = describe(client(), server.aws.arn)["StackResourceDetail"]
    assert json.loads(detail["Metadata"]) == METADATA
    assert detail["PhysicalResourceId"] == server.aws.instance.id
    assert detail["LastUpdatedTimestamp"].isoformat() == "2024-05-06T07:08:09.250000+00:00"


def test_botocore_signals_the_sandbox(server, client):
    send = client().signal_resource
    signal = {"StackName": "sandbox", "LogicalResourceId": "Config", "UniqueId": "i-1"}
    send(**signal, Status="FAILURE")
    assert [(s.id, s.success) for s in server.sandbox.signals] == [("i-1", False)]
    server.aws.stack_status = "CREATE_COMPLETE"
    assert refusal(send, **signal, Status="FAILURE") == (400, "ValidationError")


def test_botocore_reads_the_sandboxs_errors(server, client):
    assert refusal(describe, client(), resource="Web") == (400, "ValidationError")
    assert refusal(describe, client(key="OTHER")) == (403, "InvalidClientTokenId")
    assert refusal(describe, client(secret="wrong")) == (403, "SignatureDoesNotMatch")
    assert refusal(describe, client(region="us-east-1")) == (403, "SignatureDoesNotMatch")
    server.aws.throttled = 1
    assert refusal(describe, client()) == (400, "Throttling")


def test_botocore_gets_a_working_role_from_the_sandbox(server, client):
    server.aws.instance.role = "web"
    found = InstanceMetadataFetcher(
        10, base_url=server.sandbox.origin
    ).retrieve_iam_role_credentials()
    assert found["role_name"] == "web"
    assert describe(client(found["access_key"], found["secret_key"], found["token"]))
