"""The lock in S3: its contract, its credentials, and stores that cannot be trusted."""

import contextlib

import pytest

from collectagent.rollout.stores import open_lock
from collectagent.system.log import mask
from tests import ec2
from tests.fakes.bucket import error
from tests.fakes.messages import Reply
from tests.rollout.contract import EMPTY, ServerContract, failure, held_by, write
from tests.rollout.relay import Relay

server = ec2.server


@pytest.fixture
def bucket(server):
    return server.aws.bucket


@pytest.fixture
def connect(server, group):
    with contextlib.ExitStack() as stack:

        def make(origin=server.sandbox.origin, cfn=server.keys, **rollout):
            rollout = {"s3": f"{origin}/locks", "group": group, "timeout": 30, **rollout}
            settings = server.settings(cfn, rollout=rollout)
            lock = open_lock(settings, settings.rollout, None)
            return stack.enter_context(contextlib.closing(lock))

        yield make


def answer(server, reply, methods=("GET", "PUT")):
    server.sandbox.intercept = lambda request, _: reply if request.method in methods else None


class TestOnTheStandInForS3(ServerContract):
    @pytest.fixture
    def relay(self, server):
        with Relay(server.sandbox.origin) as relay:
            yield relay


@pytest.mark.parametrize("tail", ["/a b/é", "/a%20b/%C3%A9/", "/a b/é/?x=1#y"])
def test_the_record_is_one_object_under_the_prefix(connect, bucket, tail):
    write(connect(s3=bucket.url + tail.replace(" ", "%20"), group="web"), EMPTY)
    assert list(bucket.objects) == ["/locks/a%20b/%C3%A9/web.json"]


@pytest.mark.parametrize("header", ["If-Match", "If-None-Match"])
@pytest.mark.parametrize("start", [None, held_by("a")])
def test_a_store_that_ignores_a_condition_never_gives_a_slot(connect, bucket, header, start):
    if start:
        write(connect(), start)
    bucket.ignores = {header}
    lock = connect()
    for _ in range(2):
        refusal = failure(write, lock, held_by("b"))
        assert refusal.final
        assert f"{bucket.url.split('/')[2]} ignores {header} on a write" in str(refusal)
    assert lock.read().record == (start or EMPTY)


def test_an_object_deleted_before_the_first_swap_does_not_condemn_the_store(connect, bucket):
    seen = write(connect(), held_by("a"))
    bucket.objects.clear()
    assert connect().swap(seen, held_by("a", "b")) is None


def test_a_deleted_object_has_no_tag_and_is_reported_once(connect, bucket, caplog):
    lock = connect()
    seen = write(lock, held_by("a"))
    bucket.objects.clear()
    assert lock.swap(seen, EMPTY) is None
    assert [lock.read(), lock.read()] == [(EMPTY, None)] * 2
    assert caplog.text.count(".json has been deleted") == 1
    assert write(lock, held_by("a")).record == held_by("a")


def test_a_write_that_meets_another_has_lost_the_race(connect, server):
    lock = connect()
    seen = write(lock, EMPTY)
    answer(server, error(409, "ConditionalRequestConflict"))
    assert lock.swap(seen, held_by("a")) is None


@pytest.mark.parametrize(
    ("reply", "words", "final"),
    [
        (error(503, "SlowDown", "Please reduce your request rate."), "is throttled", False),
        (error(500, "InternalError"), "InternalError", False),
        (error(400, "RequestTimeout"), "RequestTimeout", False),
        (error(404, "NoSuchBucket"), "create the bucket", True),
        (error(403, "AccessDenied"), "s3:ListBucket on its bucket", True),
        (error(501, "NotImplemented"), "has no conditional writes", True),
        (Reply(301, b"", {"x-amz-bucket-region": "us-west-2"}), "is in us-west-2", True),
        (Reply(404, b"not found"), "check rollout.s3", False),
        (Reply(200, b"<html>log in</html>", {"ETag": '"1"'}), "a web page", False),
        (Reply(403, b"<html>blocked</html>"), "a proxy", False),
        (Reply(200, b'{"holders": {}, "memory": {}}'), "sends no ETag", False),
    ],
)
def test_a_bad_answer_is_neither_an_empty_group_nor_a_yes(connect, server, reply, words, final):
    lock = connect()
    seen = write(lock, held_by("a"))
    answer(server, reply)
    for problem in (failure(lock.read), failure(lock.swap, seen, EMPTY)):
        assert (words in str(problem), problem.final) == (True, final), problem


@pytest.mark.parametrize("content", [b"", b"[]", b'{"holders": [], "memory": {}}', b'{"a": 1}'])
def test_somebody_elses_object_is_never_overwritten(connect, bucket, content):
    bucket.objects["/locks/web.json"] = content
    assert "web.json is not a group's record" in str(failure(connect(group="web").read))


def test_an_unreadable_holder_counts(connect, bucket):
    bucket.objects["/locks/web.json"] = b'{"holders": {"odd": 3}, "memory": {}}'
    assert connect(group="web").read().record["holders"] == {"odd": {}}


def test_the_groups_own_key_and_region_beat_cloudformations(connect, server):
    cfn = {"access_key_id": "OTHER", "secret_access_key": "other", "region": "us-east-2"}
    assert "InvalidAccessKeyId" in str(failure(connect(cfn=cfn).read))
    assert "is in eu-west-1" in str(failure(connect(cfn=cfn, **server.keys).read))
    write(connect(cfn=cfn, region="eu-west-1", **server.keys), EMPTY)
    assert mask(server.secret) == "***"
    assert "set both" in str(failure(connect(access_key_id="ONLY").read))


def test_the_instances_role_serves_and_is_replaced_when_it_has_expired(connect, server):
    lock = connect(cfn={"instance_identity": True})
    assert "this instance has no role" in str(failure(lock.read))
    server.aws.instance.role = "web"
    seen = write(lock, held_by("a"))
    sessions = server.aws.instance.sessions
    [(key, session)] = sessions.items()
    sessions[key] = session._replace(expires=0)
    assert lock.swap(seen, EMPTY).record == EMPTY
    assert len(sessions) == 2
