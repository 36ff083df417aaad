import copy
import json

import pytest
from hypothesis import given

from collectagent.metadata.credentials import without_credentials
from collectagent.metadata.deployments import with_configs
from tests.metadata.strategies import documents, seeded

HANDLES = [("completion-handle",), ("roles", None, "handle"), ("waits", "0")]
KEY = "LEAK0123456789abcdef0123456789ab"
SIGNED = "https://heat:8000/v1/waitcondition/arn%3Aopenstack?Signature=LEAK"


def inputs(**values):
    return [{"name": name, "value": value} for name, value in values.items()]


def test_credentials_go_wherever_they_are_and_other_data_stays():
    private = {
        "os-collect-config": {"cfn": {"secret_access_key": KEY}},
        "AWS::CloudFormation::Authentication": {"s3": {"secretKey": "LEAK"}},
        "completion-handle": [{"endpoint": "https://heat/LEAK", "token": "LEAK"}],
        "roles": {"web": {"handle": "LEAK", "port": 80}},
    }
    given = inputs(deploy_signal_id="LEAK", deploy_password="LEAK", deploy_user_id="LEAK")
    given += [{"name": "db_password", "default": "LEAK"}, *inputs(deploy_action="CREATE", size=3)]
    document = with_configs(
        {
            "db": {"password": "the app's own"},
            "waits": ["LEAK", "second"],
            "deployments": [
                {"id": "1", "group": "script", "config": "mysql -pLEAK", "inputs": given},
                {"id": "2", "group": "os-apply-config", "config": private},
            ],
        }
    )
    before = copy.deepcopy(document)
    public, roles = inputs(deploy_action="CREATE", size=3), {"roles": {"web": {"port": 80}}}
    assert without_credentials(document, HANDLES) == {
        "db": {"password": "the app's own"},
        "waits": [None, "second"],
        "deployments": [
            {"id": "1", "group": "script", "config": None, "inputs": public},
            {"id": "2", "group": "os-apply-config", "config": roles},
        ],
        **roles,
    }
    assert document == before


@pytest.mark.parametrize(
    "text",
    [
        f"cfn-signal -e 0 '{SIGNED}'",
        "https://cloudformation-waitcondition-eu-west-1.s3.amazonaws.com/arn?X-Amz-Signature=LEAK",
        "curl -i -X POST -H 'X-Auth-Token: LEAK' https://heat/signal",
        "AWSSecretKey=LEAK\n",
        f"cfn-init --secret-key {KEY}",
    ],
)
def test_a_key_or_a_handle_that_is_pasted_into_other_text_is_masked(text):
    document = {"os-collect-config": {"cfn": {"secret_access_key": KEY}}, "init": [f"a {text} z"]}
    [kept] = without_credentials(document, HANDLES)["init"]
    assert (kept[:2], kept[-2:], "LEAK" in kept) == ("a ", " z", False)


@seeded
@given(documents)
def test_a_document_without_credentials_is_given_whole(document):
    assert json.dumps(without_credentials(document, HANDLES)) == json.dumps(document)
