import itertools
import time

import pytest

from collectagent.errors import Unavailable
from collectagent.sources.zaqar import LATEST, Seen
from tests.fakes import Sandbox
from tests.fakes.messages import json_reply, text_reply
from tests.protocol import AWKWARD, Queue
from tests.sources.polling import Poller


@pytest.fixture
def sandbox():
    with Sandbox() as sandbox:
        yield sandbox


@pytest.fixture
def source(sandbox):
    return Poller("zaqar", sandbox.block("zaqar")["zaqar"])


@pytest.fixture
def queue(sandbox):
    return Queue(sandbox.block("zaqar")["zaqar"])


def listing(ids):
    return {"deployments": [{"id": identifier} for identifier in ids]}


def refuse_deletions(sandbox, after=0):
    count = itertools.count()
    sandbox.intercept = lambda request, _: (
        text_reply(500, "") if request.method == "DELETE" and next(count) >= after else None
    )


def test_empty_queue_is_an_outage_at_first_and_no_change_later(source, queue):
    with pytest.raises(Unavailable, match="queue is empty"):
        source.poll()
    queue.post(AWKWARD)
    assert [source.poll(), source.poll()] == [AWKWARD, None]
    source.restart()
    assert source.poll() is None


def test_message_stays_in_the_queue_until_it_is_stored(source, queue):
    queue.post({"a": 1})
    assert source.fetch().document == {"a": 1}
    source.restart()
    assert queue.bodies() == [{"a": 1}]
    assert source.poll() == {"a": 1}
    assert queue.bodies() == []


def test_message_that_arrives_during_a_poll_is_not_deleted(source, queue):
    queue.post({"version": 1})
    answer = source.fetch()
    queue.post({"version": 2})
    answer.acknowledge()
    assert queue.bodies() == [{"version": 2}]


@pytest.mark.parametrize("count", [9, 10, 11, 20, 45])
def test_backlog_gives_its_newest_and_is_emptied(source, queue, count):
    for version in range(1, count + 1):
        queue.post({"version": version})
    assert source.poll() == {"version": count}
    assert queue.bodies() == []


@pytest.mark.parametrize("deletions", [0, 1, 2])
def test_failed_deletion_never_brings_an_old_version_back(sandbox, source, queue, deletions):
    queue.post(*({"version": version} for version in range(15)))
    refuse_deletions(sandbox, after=deletions)
    with pytest.raises(Unavailable):
        source.poll()
    sandbox.intercept = None
    assert queue.bodies()[-1] == {"version": 14}
    assert (source.poll(), queue.bodies()) == (None, [])


def test_idle_polls_take_one_request_each_and_no_login(sandbox, source, queue):
    queue.post({})
    source.poll()
    requests, logins = len(sandbox.requests), sandbox.logins
    for _ in range(10):
        source.poll()
    assert (len(sandbox.requests), sandbox.logins) == (requests + 10, logins)


def test_message_that_is_no_document_is_passed_over(source, queue):
    queue.post({"a": 1}, "text", None)
    assert (source.poll(), queue.bodies()) == ({"a": 1}, [])


@pytest.mark.parametrize(
    "page", [{}, {"messages": None}, {"messages": [1]}, {"messages": [{"id": "a", "age": "old"}]}]
)
def test_nonsense_is_an_outage(sandbox, source, page):
    sandbox.intercept = lambda r, _: json_reply(200, page) if "/queues/" in r.path else None
    with pytest.raises(Unavailable, match="did not answer with Zaqar's messages"):
        source.poll()


def test_overtaken_message_takes_no_deployment_away(source, queue):
    queue.post(listing(""), listing("abc"), listing("a"))
    assert source.poll() == listing("abc")
    source.restart()
    queue.post(listing("ab"))
    assert (source.poll(), queue.bodies()) == (None, [])


def test_deployment_that_is_removed_later_goes(source, queue, monkeypatch):
    queue.post(listing("ab"))
    source.poll()
    now = time.time
    monkeypatch.setattr(time, "time", lambda: now() + LATEST + 3)
    queue.post(listing("a"))
    assert source.poll() == listing("a")


@pytest.mark.parametrize(
    ("start", "versions"),
    [
        pytest.param("", ["a", "ab", "abc", "abcd"], id="create"),
        pytest.param("abcd", ["Abcd", "ABcd", "ABCd", "ABCD"], id="update"),
        pytest.param("abcd", ["bcd", "cd", "d", ""], id="delete"),
        pytest.param("abc", ["abcd", "Abcd", "Acd", "ACd"], id="mixed"),
    ],
)
def test_newest_version_wins_in_every_order_of_arrival(start, versions):
    for order in itertools.permutations(versions):
        seen = Seen().after(set(start), posted=0)
        for second, ids in enumerate(order, 100):
            seen = seen.after(set(ids), second) or seen
        assert seen.listed == sorted(versions[-1]), order
