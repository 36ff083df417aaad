"""Reaching etcd: failover, logins, certificates, and answers that are not etcd's."""

import ssl

import pytest
import trustme
from cryptography.hazmat.primitives import serialization

from collectagent.errors import Unavailable
from collectagent.testing.sandbox import HANG_UP, Reply
from collectagent.testing.sandbox.messages import json_reply
from tests.cloud.guest import serving
from tests.fakes.etcd import NO_LEADER, Etcd

HEADER = {"header": {"revision": "7"}}
FAILURES = [
    (HANG_UP, "closed the connection without answering: if that goes on"),
    (Reply(404, b"404 page not found\n"), "enable-grpc-gateway"),
    (Reply(200, b"<html>log in</html>"), "a web page"),
    (Reply(200, b"{}"), "does not answer as etcd does"),
    (Reply(200, b"[1"), "does not answer as etcd does"),
    (json_reply(200, {**HEADER, "kvs": [{"key": 1}]}), "does not answer as etcd does"),
    (json_reply(200, {**HEADER, "kvs": None}), "does not answer as etcd does"),
    (Reply(307, b"", {"Location": "/elsewhere"}), "answered 307"),
    (Reply(500, b'{"message": "\x1b[2J"}'), r"\x1b[2J"),
]


def failure(call, *arguments):
    with pytest.raises(Unavailable) as caught:
        call(*arguments)
    return caught.value


@pytest.mark.parametrize(("reply", "words"), FAILURES)
def test_a_bad_answer_is_named_and_never_passes_for_a_yes(etcd, join, reply, words):
    semaphore = join(etcd.url)
    semaphore.take("a", "")
    etcd.failure = reply
    assert words in str(failure(semaphore.take, "a", ""))
    assert words in str(failure(semaphore.free, "a"))
    assert words in str(failure(semaphore.holders))


@pytest.mark.parametrize("reply", [HANG_UP, NO_LEADER, Reply(200, b"{}")])
def test_it_moves_to_a_member_that_answers_and_stays_connected_to_it(etcd, join, reply):
    with Etcd() as broken:
        broken.failure = reply
        semaphore = join(broken.url, etcd.url + "/")
        assert semaphore.take("a", "").taken
        asked = broken.requests
        assert semaphore.free("a")
        assert (broken.requests, etcd.connections) == (asked, 1)


def test_an_outage_names_each_member_in_the_same_words_each_time(etcd, join):
    with Etcd() as gone:
        pass
    semaphore = join(gone.url, etcd.url)
    etcd.failure = HANG_UP
    before = failure(semaphore.holders)
    assert f"cannot connect to {gone.url.removeprefix('http://')}" in str(before)
    assert f"{etcd.url.removeprefix('http://')} closed the connection" in str(before)
    assert not before.final
    etcd.failure = None
    semaphore.holders()
    etcd.failure = HANG_UP
    assert str(failure(semaphore.holders)) == str(before)


def test_an_election_is_waited_for(relay, join):
    def elect(_deliver):
        relay.on_write = None
        return NO_LEADER

    relay.on_write = elect
    assert join(relay.url).take("a", "").taken


def test_a_write_that_never_succeeds_is_given_up(relay, join):
    relay.on_write = lambda _: json_reply(200, {**HEADER, "responses": [{"response_range": {}}]})
    assert "50 times in a row" in str(failure(join(relay.url).free, "a"))


def test_a_token_is_kept_until_it_expires(join):
    with Etcd(user="web", password="s3cret-word") as etcd:
        semaphore = join(etcd.url, user="web", password="s3cret-word")
        [holder] = semaphore.take("a", "it printed s3cret-word").holders
        assert "s3cret" not in holder.doing
        semaphore.holders()
        assert len(etcd.tokens) == 1
        etcd.tokens.clear()
        assert semaphore.free("a")


def test_a_wrong_password_is_tried_on_one_member_only(join):
    with Etcd(user="web", password="right") as etcd:
        error = failure(join(etcd.url, etcd.url, user="web", password="not-right").holders)
        assert "check rollout.user and rollout.password" in str(error)
        assert (error.final, etcd.requests) == (True, 1)


def test_a_group_needs_a_name_and_an_etcd(etcd, join):
    assert "needs rollout.group" in str(failure(join(etcd.url, group="").take, "a", ""))
    assert "needs rollout.etcd" in str(failure(join().free, "a"))
    assert etcd.requests == 0


def test_a_client_certificate_is_named_until_it_is_mended(join, tmp_path):
    authority = trustme.CA()
    tls = serving(authority.issue_cert("127.0.0.1"))
    tls.verify_mode = ssl.CERT_REQUIRED
    authority.configure_trust(tls)
    authority.cert_pem.write_to_path(ca := tmp_path / "ca.pem")
    own, path = authority.issue_cert("web.test"), tmp_path / "own.pem"
    locked = serialization.load_pem_private_key(own.private_key_pem.bytes(), None).private_bytes(
        serialization.Encoding.PEM,
        serialization.PrivateFormat.PKCS8,
        serialization.BestAvailableEncryption(b"passphrase"),
    )
    with Etcd(tls=tls) as etcd:
        semaphore = join(etcd.url, ca_certificate=ca, client_certificate=path)
        assert "own.pem with a key in the same file: No such" in str(failure(semaphore.holders))
        for key in (b"", locked, authority.private_key_pem.bytes()):
            path.write_bytes(key + own.cert_chain_pems[0].bytes())
            assert "must belong together" in str(failure(semaphore.holders))
        trustme.CA().issue_cert("web.test").private_key_and_cert_chain_pem.write_to_path(path)
        assert "rollout.client_certificate" in str(failure(semaphore.holders))
        as_from_windows = own.private_key_and_cert_chain_pem.bytes().replace(b"\n", b"\r\n")
        path.write_bytes(b"\xef\xbb\xbf" + as_from_windows)
        assert semaphore.take("a", "").taken
