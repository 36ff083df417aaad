import json

import pytest

from collectagent.errors import Unavailable
from tests.fakes import Sandbox
from tests.fakes.messages import Reply, json_reply
from tests.protocol import AWKWARD
from tests.sources.polling import Poller

MONDAY, TUESDAY = "Mon, 05 Jan 2026 00:00:00 GMT", "Tue, 06 Jan 2026 00:00:00 GMT"


@pytest.fixture
def sandbox():
    with Sandbox(dict(AWKWARD)) as sandbox:
        yield sandbox


@pytest.fixture
def swift(sandbox):
    return Poller("request", sandbox.block("request")["request"])


@pytest.fixture
def web(sandbox):
    return Poller("request", {"metadata_url": f"{sandbox.origin}/metadata.json"})


def serve(sandbox, reply):
    sandbox.intercept = lambda *_: reply


def test_unchanged_object_costs_one_conditional_request(sandbox, swift):
    assert [swift.poll(), swift.poll(), swift.poll()] == [AWKWARD, None, None]
    assert ["If-None-Match" in r.headers for r in sandbox.requests] == [False, True, True]
    assert sandbox.connections == 1


def test_every_change_within_one_second_is_seen(sandbox, swift):
    for version in range(5):
        sandbox.metadata = {"version": version}
        assert swift.poll() == {"version": version}


def test_server_without_etags_gives_only_changes(sandbox, web):
    serve(sandbox, json_reply(200, {"a": 1}))
    assert [web.poll(), web.poll()] == [{"a": 1}, None]
    serve(sandbox, json_reply(200, {}))
    assert web.poll() == {}


@pytest.mark.parametrize(
    ("header", "older", "newer"),
    [("X-Timestamp", "1767571200.00001", "1767571200.00002"), ("Last-Modified", MONDAY, TUESDAY)],
)
def test_slow_replica_never_turns_the_metadata_back(sandbox, swift, header, older, newer):
    serve(sandbox, json_reply(200, {"version": 2}, {header: newer}))
    swift.poll()
    swift.restart()
    serve(sandbox, json_reply(200, {"version": 1}, {header: older}))
    with pytest.raises(Unavailable, match="older copy"):
        swift.poll()
    serve(sandbox, json_reply(200, {"version": 2}, {header: newer}))
    assert swift.poll() is None


def test_rewritten_object_moves_the_time_on_though_its_content_is_the_same(sandbox, swift):
    serve(sandbox, json_reply(200, {"a": 1}, {"ETag": "a", "X-Timestamp": "1"}))
    swift.poll()
    serve(sandbox, Reply(304, b"", {"ETag": "a", "X-Timestamp": "3"}))
    swift.poll()
    serve(sandbox, json_reply(200, {"a": 2}, {"ETag": "b", "X-Timestamp": "2"}))
    with pytest.raises(Unavailable, match="older copy"):
        swift.poll()


def test_older_file_put_back_on_a_web_server_is_a_change(sandbox, web):
    serve(sandbox, json_reply(200, {"version": 2}, {"Last-Modified": TUESDAY}))
    web.poll()
    serve(sandbox, json_reply(200, {"version": 1}, {"Last-Modified": MONDAY}))
    assert web.poll() == {"version": 1}


@pytest.mark.parametrize("header", ["Last-Modified", "X-Timestamp"])
def test_unreadable_time_is_passed_over(sandbox, swift, header):
    serve(sandbox, json_reply(200, {"a": 1}, {header: "yesterday"}))
    assert swift.poll() == {"a": 1}


def test_missing_object_is_waited_for(sandbox, swift):
    sandbox.metadata = None
    with pytest.raises(Unavailable, match="does not exist, or not yet"):
        swift.poll()
    sandbox.metadata = {"a": 1}
    assert swift.poll() == {"a": 1}


def test_bad_signature_is_named_and_not_shown(sandbox):
    url = sandbox.block("request")["request"]["metadata_url"].replace("sig=", "sig=marker")
    with pytest.raises(Unavailable, match="expired, or its signature is wrong") as caught:
        Poller("request", {"metadata_url": url}).poll()
    assert "marker" not in str(caught.value)


def test_file_saved_on_windows_is_read(sandbox, web):
    text = json.dumps(AWKWARD, indent=1, ensure_ascii=False).replace("\n", "\r\n")
    serve(sandbox, Reply(200, text.encode("utf-8-sig")))
    assert web.poll() == AWKWARD


@pytest.mark.parametrize(
    ("status", "body"),
    [(200, b""), (200, b"[]"), (200, b'{"a": '), (200, b"<html>"), (204, b""), (304, b"")],
)
def test_nonsense_is_an_outage(sandbox, swift, status, body):
    serve(sandbox, Reply(status, body, {"ETag": "nonsense"}))
    with pytest.raises(Unavailable):
        swift.poll()
    sandbox.intercept = None
    assert swift.poll() == AWKWARD
