import base64
import contextlib
import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from collectagent.errors import ConfigError
from collectagent.signals import handles

SEEDED = settings(derandomize=True, database=None, deadline=None, max_examples=150)
WAIT = "https://heat.test:8000/v1/waitcondition/arn%3Aexample%2Fready?SignatureVersion=2&Signature=a%2Fb%3D"
S3 = "https://cloudformation-waitcondition-eu-west-1.s3.test/arn%3Aaws/Ready?Signature=a%2B"
SWIFT = "https://swift.test/v1/AUTH_x/box/ready?temp_url_sig=abc&temp_url_expires=2000000000"
SIGNAL = "https://heat.test:8000/v1/signal/arn%3Aexample?Signature=a%2Fb%3D"
NATIVE = "https://heat.test:8004/v1/proj/stacks/shop/0000/resources/ready/signal"
CURL = f"curl -i -X POST -H 'X-Auth-Token: EXAMPLE' -H 'Content-Type: application/json' {NATIVE}"
LOGIN = {"auth_url": "https://id.test/v3", "user_id": "u", "password": "p", "project_id": "x"}
DEPLOY_LOGIN = {f"deploy_{key}": value for key, value in LOGIN.items()}


@pytest.mark.parametrize(
    ("written", "dialect", "method", "url"),
    [
        (WAIT, "aws", "PUT", WAIT),
        (f" {WAIT}\r\n", "aws", "PUT", WAIT),
        (json.dumps(WAIT), "aws", "PUT", WAIT),
        (S3, "aws", "PUT", S3),
        (base64.b64encode(S3.encode()).decode(), "aws", "PUT", S3),
        (base64.encodebytes(WAIT.encode()).decode(), "aws", "PUT", WAIT),
        (SWIFT, "heat", "PUT", SWIFT),
        (f"curl -i -X PUT '{SWIFT}'", "heat", "PUT", SWIFT),
        ({"endpoint": SWIFT, "token": ""}, "heat", "PUT", SWIFT),
        (SIGNAL, "deployment", "POST", SIGNAL),
        (CURL, "heat", "POST", NATIVE),
        (f"/usr/bin/{CURL}", "heat", "POST", NATIVE),
        ({"curl_cli": CURL, "signal": "null"}, "heat", "POST", NATIVE),
        ({"endpoint": NATIVE, "token": "EXAMPLE"}, "heat", "POST", NATIVE),
        ({"alarm_url": WAIT}, "heat", "PUT", WAIT),
        ({"curl_cli": None, "signal": json.dumps({"alarm_url": WAIT})}, "heat", "PUT", WAIT),
        (json.dumps({"alarm_url": NATIVE, **LOGIN}), "heat", "POST", NATIVE),
    ],
)
def test_form_picks_the_dialect_and_leaves_the_url_alone(written, dialect, method, url):
    handle = handles.parse(written)
    assert (handle.dialect, handle.method, handle.url) == (dialect, method, url)
    content_type = "application/json" if method == "POST" else None
    assert handle.headers.get("Content-Type") == content_type


@pytest.mark.parametrize(
    ("inputs", "method", "url", "queue"),
    [
        ({"deploy_signal_id": SIGNAL}, "POST", SIGNAL, ""),
        ({"deploy_signal_id": SWIFT, "deploy_signal_verb": "PUT"}, "PUT", SWIFT, ""),
        ({**DEPLOY_LOGIN, "deploy_queue_id": "q"}, "POST", "", "q"),
        (
            {**DEPLOY_LOGIN, "deploy_stack_id": "shop/01", "deploy_resource_name": "a/b c"},
            "POST",
            "/stacks/shop/01/resources/a%2Fb%20c/signal",
            "",
        ),
    ],
)
def test_deployments_inputs_pick_its_transport(inputs, method, url, queue):
    handle = handles.parse(handles.for_deployment({"port": 80, **inputs}))
    assert handle.dialect == "deployment"
    assert (handle.method, handle.url, handle.queue) == (method, url, queue)


@pytest.mark.parametrize(
    "written", [None, "", " \n", {}, "null", "{}", {"signal": "{}"}, handles.for_deployment({})]
)
def test_what_heat_gives_for_no_signal_is_no_handle(written):
    assert handles.parse(written) is None


@pytest.mark.parametrize(
    ("written", "cause"),
    [
        ("0f3c6ac2d1a84b6f9d2e", "get_resource is only an id"),
        (NATIVE, "needs its token"),
        ([WAIT], "not a handle"),
        (7, "not a handle"),
        ({"url": WAIT}, "not a handle"),
        ("aHR0c!", "not a handle"),
        ("https://", "must be a URL"),
        (WAIT.replace("ready", "re ady"), "must be a URL"),
        ({"alarm_url": "file:///etc/passwd"}, "must be a URL"),
        ({"endpoint": NATIVE, "token": "a\r\nHost: x"}, "token must be one line"),
        ({"queue_id": "q", "auth_url": "https://id.test"}, "user_id"),
        ({"logical_resource_id": "Web"}, "cfn.stack_name"),
        (CURL.replace("POST", "GET"), "PUT or POST"),
        (CURL + """ --data-binary '{"status": "DONE"}'""", "SUCCESS or FAILURE"),
        (CURL + """ --data-binary '{"state": "FAILURE"}'""", "no keys but"),
        (CURL + " --data-binary @body.json", "JSON object"),
        pytest.param("[" * 100_000, "not a handle", id="deep"),
    ],
)
def test_bad_handle_is_refused_with_its_cause(written, cause):
    with pytest.raises(ConfigError, match=cause):
        handles.parse(written)


def test_body_appended_to_curl_cli_is_kept_in_heats_case():
    handle = handles.parse(CURL + """ --data-binary '{"Status": "FAILURE", "data": [1]}'""")
    assert handle.preset == {"status": "FAILURE", "data": [1]}


def test_forms_of_one_handle_share_a_key_that_no_other_has():
    same = (CURL, CURL + " --insecure", {"endpoint": NATIVE, "token": "other"})
    others = (WAIT, {**LOGIN, "queue_id": "a"}, {**LOGIN, "queue_id": "b"})
    others += (handles.for_resource("shop", "Web"), handles.for_resource("shop", "Db"))
    assert len({handles.parse(written).key for written in same}) == 1
    assert len({handles.parse(written).key for written in (CURL, *others)}) == 6


@pytest.mark.parametrize(
    ("written", "label"),
    [
        (WAIT, "ready at heat.test:8000"),
        (CURL, "ready at heat.test:8004"),
        (SWIFT.replace("//", "//me:secret@"), "ready at swift.test"),
        ({**LOGIN, "queue_id": "q"}, "queue q"),
        (handles.for_resource("shop", "Web"), "Web of stack shop"),
    ],
)
def test_label_names_a_handle_without_its_secrets(written, label):
    assert handles.parse(written).label == label


def test_completion_handles_come_from_the_metadata_and_from_the_resource_setting(server):
    found = server.settings(completion={"path": "a, nodes.*.done, absent", "resource": "Web"})
    document = {"a": WAIT, "nodes": [{"done": SWIFT}, {}]}
    assert handles.wanted_by(found, document) == {
        "a": WAIT,
        "nodes.0.done": SWIFT,
        "completion.resource": {"stack_name": "sandbox", "logical_resource_id": "Web"},
    }


FIELDS = ["curl_cli", "endpoint", "token", "queue_id", "alarm_url", "signal", "stack_name", *LOGIN]
FIELDS += ["logical_resource_id", "deploy_action", "deploy_signal_id", "deploy_stack_id"]
STARTS = st.sampled_from(["", "http://", "https://[", "aHR0c", "curl ", CURL + " ", WAIT, '"'])
JUNK = st.recursive(
    st.none() | st.booleans() | st.integers() | st.builds(str.__add__, STARTS, st.text(max_size=8)),
    lambda inner: (
        st.lists(inner, max_size=2)
        | st.dictionaries(st.sampled_from([*FIELDS, *DEPLOY_LOGIN]), inner, max_size=6)
    ),
    max_leaves=8,
)


@SEEDED
@given(JUNK, st.booleans())
def test_any_metadata_is_a_usable_handle_or_a_clear_error(junk, as_text):
    with contextlib.suppress(ConfigError):
        if handle := handles.parse(json.dumps(junk) if as_text else junk):
            assert len(handle.key) == 64
            assert (handle.url + handle.queue + "".join(handle.headers.values())).isprintable()
            assert isinstance(handle.label, str)
