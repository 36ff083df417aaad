"""Reaching etcd: failover, logins, certificates, and answers that are not etcd's."""

import ssl

import pytest
import trustme
from cryptography.hazmat.primitives import serialization

from collectagent.system.log import mask
from tests.cloud.guest import serving
from tests.fakes.etcd import NO_LEADER, Etcd
from tests.fakes.messages import HANG_UP, Reply, json_reply
from tests.rollout.contract import EMPTY, failure, write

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


@pytest.mark.parametrize(("reply", "words"), FAILURES)
def test_a_bad_answer_is_named_and_never_passes_for_a_yes(etcd, join, reply, words):
    lock = join(etcd.url)
    seen = write(lock, EMPTY)
    etcd.failure = reply
    assert words in str(failure(lock.swap, seen, EMPTY))
    assert words in str(failure(lock.read))


@pytest.mark.parametrize("reply", [HANG_UP, NO_LEADER, Reply(200, b"{}")])
def test_it_moves_to_a_member_that_answers_and_stays_connected_to_it(etcd, join, reply):
    with Etcd() as broken:
        broken.failure = reply
        lock = join(broken.url, etcd.url + "/")
        write(lock, EMPTY)
        asked = broken.requests
        write(lock, EMPTY)
        assert (broken.requests, etcd.connections) == (asked, 1)


def test_an_outage_names_each_member_in_the_same_words_each_time(etcd, join):
    with Etcd() as gone:
        pass
    lock = join(gone.url, etcd.url)
    etcd.failure = HANG_UP
    before = failure(lock.read)
    assert f"cannot connect to {gone.url.removeprefix('http://')}" in str(before)
    assert f"{etcd.url.removeprefix('http://')} closed the connection" in str(before)
    assert not before.final
    etcd.failure = None
    lock.read()
    etcd.failure = HANG_UP
    assert str(failure(lock.read)) == str(before)


def test_an_election_is_waited_for(relay, join):
    def elect(_deliver):
        relay.on_write = None
        return NO_LEADER

    relay.on_write = elect
    write(join(relay.url), EMPTY)


def test_a_token_is_kept_until_it_expires(join):
    with Etcd(user="web", password="s3cret-word") as etcd:
        lock = join(etcd.url, user="web", password="s3cret-word")
        write(lock, EMPTY)
        assert "s3cret" not in mask("it printed s3cret-word")
        lock.read()
        assert len(etcd.tokens) == 1
        etcd.tokens.clear()
        write(lock, EMPTY)


def test_a_wrong_password_is_tried_on_one_member_only(join):
    with Etcd(user="web", password="right") as etcd:
        error = failure(join(etcd.url, etcd.url, user="web", password="not-right").read)
        assert "check rollout.user and rollout.password" in str(error)
        assert (error.final, etcd.requests) == (True, 1)


def test_a_group_needs_a_name_and_an_etcd(etcd, join):
    assert "needs rollout.group" in str(failure(lambda: join(etcd.url, group="")))
    assert "needs rollout.etcd" in str(failure(join))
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
        lock = join(etcd.url, ca_certificate=ca, client_certificate=path)
        assert "own.pem with a key in the same file: No such" in str(failure(lock.read))
        for key in (b"", locked, authority.private_key_pem.bytes()):
            path.write_bytes(key + own.cert_chain_pems[0].bytes())
            assert "must belong together" in str(failure(lock.read))
        trustme.CA().issue_cert("web.test").private_key_and_cert_chain_pem.write_to_path(path)
        assert "rollout.client_certificate" in str(failure(lock.read))
        as_from_windows = own.private_key_and_cert_chain_pem.bytes().replace(b"\n", b"\r\n")
        path.write_bytes(b"\xef\xbb\xbf" + as_from_windows)
        write(lock, EMPTY)
