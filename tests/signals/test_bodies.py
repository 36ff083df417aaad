import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from collectagent.core.records import Signal
from collectagent.signals import bodies, handles
from tests.signals.test_handles import CURL, LOGIN, S3, SEEDED, SIGNAL, SWIFT, WAIT

QUEUE = {**LOGIN, "queue_id": "q"}
# Characters that take from 1 to 12 bytes as JSON, in texts of every interesting length.
TEXTS = st.builds(
    lambda unit, count, end: unit * count + end,
    st.text('a"\n\\\x00é😀', min_size=1, max_size=3),
    st.sampled_from([0, 1, 60, 330, 1000, 4000]),
    st.sampled_from(["", "END"]),
)


def encoded(handle, success=True, **fields):
    return bodies.encode(handles.parse(handle), Signal(handle, "", "", "web0", success, **fields))


def body(handle, **fields):
    return json.loads(encoded(handle, **fields))


@pytest.mark.parametrize("handle", [WAIT, S3])
def test_aws_body_has_exactly_four_capitalised_keys_of_text(handle):
    expected = {"Status": "FAILURE", "UniqueId": "web0", "Reason": "no", "Data": '{"a": 1}'}
    assert body(handle, success=False, reason="no", data={"a": 1}) == expected


@pytest.mark.parametrize("handle", [CURL, SWIFT])
def test_heats_body_has_lower_case_keys(handle):
    expected = {"status": "FAILURE", "id": "web0", "reason": "no", "data": {"a": 1}}
    assert body(handle, success=False, reason="no", data={"a": 1}) == expected


def test_queue_gets_the_body_inside_a_message():
    assert body(QUEUE)["messages"][0]["body"] == body(CURL)


def test_failure_sent_to_a_deployments_url_has_a_status_code():
    expected = {"deploy_stdout": "out", "deploy_stderr": "no", "deploy_status_code": 1}
    assert body(SIGNAL, success=False, reason="no", data="out") == expected


@pytest.mark.parametrize("handle", [WAIT, S3])
def test_long_reason_keeps_its_start_and_its_end_within_4096_bytes(handle):
    reason = "hook 10-db failed: " + 'a "quoted" line\n' * 640 + "disk full"
    sent = encoded(handle, success=False, reason=reason)
    assert 4000 < len(sent) <= 4096
    assert json.loads(sent)["Reason"].startswith("hook 10-db failed: ")
    assert json.loads(sent)["Reason"].endswith("disk full")


@SEEDED
@given(TEXTS, TEXTS)
def test_s3_body_always_fits_and_is_cut_only_if_it_must_be(reason, data):
    whole = {"Status": "SUCCESS", "UniqueId": "web0", "Data": data, "Reason": reason}
    sent = encoded(S3, reason=reason, data=data)
    assert len(sent) <= 4096
    assert json.loads(sent) == whole or len(json.dumps(whole)) > 4096
    for name, text in json.loads(sent).items():
        assert text == whole[name] or (" [...] " in text and text[-3:] == whole[name][-3:])


def test_heat_gets_data_that_s3_could_not_take():
    assert body(WAIT, data="k" * 100_000)["Data"] == "k" * 100_000


@pytest.mark.parametrize(
    ("handle", "limit"),
    [(SIGNAL, 2**20), ({f"deploy_{k}": v for k, v in {**QUEUE, "action": ""}.items()}, 2**18)],
)
def test_deployments_two_mebibytes_of_output_fit_and_keep_their_tails(handle, limit):
    result = {"deploy_stdout": "é😀a\n" * 2**18 + "OUT", "deploy_stderr": "short", "port": 80}
    sent = encoded(handle, deployment="id", data={**result, "deploy_status_code": 0})
    assert limit * 0.9 < len(sent) <= limit
    found = json.loads(sent)
    found = found["messages"][0]["body"] if "messages" in found else found
    assert found["deploy_stdout"].endswith("é😀a\nOUT")
    assert (found["deploy_stderr"], found["port"], found["deploy_status_code"]) == ("short", 80, 0)


def test_output_too_big_to_send_whole_fails_the_deployment():
    found = body(SIGNAL, deployment="id", data={"result": "x" * 2**20, "deploy_status_code": 0})
    assert found["deploy_status_code"] == 1
    assert "outputs are larger than" in found["deploy_stderr"]


def test_bytes_that_were_not_text_still_make_valid_json():
    assert encoded(WAIT, reason="\udcff").isascii()
