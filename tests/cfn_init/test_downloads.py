"""Other hosts are reached through the sandbox as a proxy, which answers for them."""

import base64
import gzip
import hashlib
import re
import threading
import time
from email.utils import formatdate

import pytest

from collectagent.cfn_init import InitError, downloads
from collectagent.cloud.aws_regions import bucket_of
from tests.fakes import sigv4
from tests.fakes.messages import HANG_UP, Reply

OBJECT = "http://shop.s3.amazonaws.com/key"
KEYS = {"type": "S3", "accessKeyId": "AKIAEXAMPLE", "secretKey": "se/cr+et", "buckets": ["shop"]}
BASIC = {"type": "Basic", "username": "me", "password": "pass:wörd"}


@pytest.fixture
def fetch(machine):
    machine.settings["http_proxy"] = machine.sandbox.origin

    def fetch(url, **keys):
        machine.apply(files={"/f": {"source": url, **keys}})
        return machine.read("/f")

    return fetch


def authorization(request):
    return request.headers.get("Authorization", "none").encode()


def in_ireland(request):
    if sigv4.claim_of(request)[2:4] == ("eu-west-1", "s3"):
        return b"object"
    return Reply(400, b"<Code>AuthorizationHeaderMalformed</Code><Region>eu-west-1</Region>")


@pytest.mark.parametrize(
    ("status", "tries"), [(403, 1), (400, 1), (404, 5), (408, 5), (429, 5), (500, 5)]
)
def test_only_what_may_pass_is_tried_again_and_no_query_is_shown(machine, fetch, status, tries):
    machine.serve("http://a/f", Reply(status))
    with pytest.raises(InitError, match=f"http://a/f anonymously: .* {status}") as error:
        fetch("http://me:hush@a/f?x=hush")
    assert len(machine.sandbox.requests) == tries and "hush" not in str(error.value)


def test_a_download_outlasts_faults(machine, fetch):
    machine.serve("http://a/", HANG_UP, Reply(502, b"long page"), b"ok")
    assert fetch("http://a/") == "ok"


def test_files_are_downloaded_together(machine):
    together = threading.Barrier(8, timeout=20)
    url = machine.serve("/a", lambda request: (together.wait(), request.query["n"].encode())[1])
    machine.apply(files={f"/f{n}": {"source": f"{url}?n={n}"} for n in range(16)})
    assert [machine.read(f"/f{n}") for n in range(16)] == list(map(str, range(16)))


def test_a_stop_is_heard_while_a_server_is_silent(machine):
    over = threading.Event()

    def stay_silent(_request):
        machine.control.stop_signal = 15
        over.wait(60)

    with pytest.raises(InitError) as error:
        machine.apply(files={"/f": {"source": machine.serve("/a", stay_silent)}})
    over.set()
    assert error.value.interrupted


def test_a_download_has_a_limit(machine, fetch, monkeypatch):
    monkeypatch.setattr(downloads, "MOST_BYTES", 5)
    machine.serve("http://a/", b"123456")
    with pytest.raises(InitError, match="larger than the limit"):
        fetch("http://a/")


@pytest.mark.parametrize(
    ("url", "problem"), [("s3://b/k", "write https://BUCKET"), ("http://a:b/", "not an http")]
)
def test_a_source_must_be_a_url(fetch, url, problem):
    with pytest.raises(InitError, match=problem):
        fetch(url)


@pytest.mark.parametrize(
    ("uris", "named", "used"),
    [
        (["a"], "", True),
        (["http://a/dir"], "", True),
        (["http://a/di", "a:81", "https://a"], "", False),
        ([], "login", True),
        ([], "misspelt", False),
    ],
)
def test_basic_applies_by_name_or_by_uri(machine, fetch, uris, named, used):
    machine.logins = {"login": {**BASIC, "uris": uris}}
    machine.serve("http://a/dir/f", authorization)
    sent = "Basic " + base64.b64encode("me:pass:wörd".encode()).decode()
    assert fetch("http://a/dir/f", authentication=named) == (sent if used else "none")


@pytest.mark.parametrize("login", [BASIC, KEYS])
def test_credentials_do_not_follow_a_redirect_to_another_host(machine, fetch, login):
    machine.logins = {"login": login}
    machine.serve("http://a/", Reply(302, b"", {"Location": "http://b/"}))
    machine.serve("http://b/", authorization)
    assert fetch("http://a/", authentication="login") == "none"


@pytest.mark.parametrize(("target", "problem"), [("/", "in a loop"), ("file:///f", "insecure")])
def test_a_bad_redirect_is_final(machine, fetch, target, problem):
    machine.serve("http://a/", Reply(302, b"", {"Location": target}))
    with pytest.raises(InitError, match=problem):
        fetch("http://a/")


@pytest.mark.parametrize(
    ("url", "found"),
    [
        ("https://a.b.s3.amazonaws.com/k", ("a.b", "")),
        ("https://s3.amazonaws.com/b/k", ("b", "")),
        ("https://s3-us-gov-west-1.amazonaws.com/b/k", ("b", "us-gov-west-1")),
        ("https://b.s3.dualstack.eu-west-1.amazonaws.com/k", ("b", "eu-west-1")),
        ("https://b.s3.cn-north-1.amazonaws.com.cn/k", ("b", "cn-north-1")),
        ("https://s3.b.s3.eusc-de-east-1.amazonaws.eu/k", ("s3.b", "eusc-de-east-1")),
        ("https://b.bucket.vpce-1a-2b.s3.eu-west-1.vpce.amazonaws.com/k", ("b", "eu-west-1")),
        ("https://bucket.vpce-1a-2b.s3.eu-west-1.vpce.amazonaws.com/b/k", ("b", "eu-west-1")),
        ("https://b.s3.amazonaws.com.example.org/k", None),
    ],
)
def test_the_spellings_of_a_bucket(url, found):
    assert bucket_of(url) == found


def test_every_partition_that_botocore_knows_has_s3():
    loader = pytest.importorskip("botocore.loaders").Loader()
    for partition in loader.load_data("partitions")["partitions"]:
        region, domain = (partition["outputs"][k] for k in ("implicitGlobalRegion", "dnsSuffix"))
        assert bucket_of(f"https://b.s3.{region}.{domain}/k") == ("b", region)


def test_the_region_is_learnt_from_the_reply(machine, fetch):
    machine.logins = {"login": KEYS}
    machine.serve(OBJECT, in_ireland)
    assert fetch(OBJECT) == "object"
    moved = Reply(301, b"", {"x-amz-bucket-region": "eu-west-1"})
    machine.serve("http://s3.amazonaws.com/shop/key", moved)
    machine.serve("http://s3.eu-west-1.amazonaws.com/shop/key", in_ireland)
    assert fetch("http://s3.amazonaws.com/shop/key") == "object"


def test_a_wrong_clock_is_made_up_for(machine, fetch):
    machine.logins, then = {"login": KEYS}, time.time() + 3600
    skewed = Reply(
        403, b"<Code>RequestTimeTooSkewed</Code>", {"Date": formatdate(then, usegmt=True)}
    )
    machine.serve(OBJECT, lambda r: b"ok" if abs(sigv4.signed_at(r) - then) < 900 else skewed)
    assert fetch(OBJECT) == "ok"


def test_a_role_signs_and_a_refusal_names_the_entry(machine, fetch):
    instance = machine.sandbox.aws.instance
    instance.role = "web"
    machine.logins = {"mine": {"type": "s3", "roleName": "web", "buckets": "shop"}}
    machine.serve(OBJECT, Reply(403, b"<Code>AccessDenied</Code>"))
    with pytest.raises(InitError, match=r"with the authentication mine: .* 403 AccessDenied"):
        fetch(OBJECT)
    request = machine.sandbox.requests[-1]
    session = instance.sessions[sigv4.claim_of(request).key]
    assert request.headers["X-Amz-Security-Token"] == session.token


def test_a_presigned_url_is_not_signed_again(machine, fetch):
    machine.logins = {"login": KEYS}
    machine.serve(OBJECT, authorization)
    assert fetch(f"{OBJECT}?X-Amz-Signature=abcd") == "none"


@pytest.mark.parametrize(
    ("key", "sent"),
    [("a b+c%2Bd", "a%20b%20c%2Bd"), ("a//é=(1)~?versionId=x%2By", "a//%C3%A9%3D%281%29~")],
)
def test_the_signature_is_botocores(machine, fetch, key, sent):
    auth = pytest.importorskip("botocore.auth")
    awsrequest = pytest.importorskip("botocore.awsrequest")
    credentials = pytest.importorskip("botocore.credentials")
    machine.logins = {"login": KEYS}
    machine.serve(f"http://shop.s3.amazonaws.com/{sent}", authorization)
    ours = fetch(f"http://shop.s3.amazonaws.com/{key}")
    [request] = machine.sandbox.requests
    headers = {name: value for name, value in request.headers.items() if name.startswith("x-amz")}
    theirs = awsrequest.AWSRequest("GET", request.target, headers)
    theirs.context["timestamp"] = headers["x-amz-date"]
    signer = auth.S3SigV4Auth(credentials.Credentials("AKIAEXAMPLE", "se/cr+et"), "s3", "us-east-1")
    text = signer.string_to_sign(theirs, signer.canonical_request(theirs))
    assert re.search("Signature=(.*)", ours)[1] == signer.signature(text, theirs)


def test_an_etag_is_checked_where_it_is_an_md5(machine, fetch):
    etag = {"ETag": f'"{hashlib.md5(b"whole").hexdigest()}"'}
    machine.serve(OBJECT, Reply(200, b"spoilt", etag), Reply(200, b"whole", etag))
    assert fetch(OBJECT) == "whole"
    machine.serve(OBJECT, Reply(200, b"kms", {**etag, "x-amz-server-side-encryption": "aws:kms"}))
    assert fetch(OBJECT) == "kms"


@pytest.mark.parametrize(
    ("name", "url", "decoded"),
    [("/f.tgz", "/a", False), ("/f", "/a.tar.gz", False), ("/f.js", "/a.js", True)],
)
def test_a_compressed_file_stays_so_whatever_its_label(machine, name, url, decoded):
    reply = Reply(200, packed := gzip.compress(b"data"), {"Content-Encoding": "gzip"})
    machine.apply(files={name: {"source": machine.serve(url, reply) + "?v=1"}})
    assert machine.path(name).read_bytes() == (b"data" if decoded else packed)


def test_a_bad_entry_fails_only_the_downloads_that_use_it(machine, fetch):
    machine.logins = {"mine": {"type": "S3", "roleName": ["web"], "buckets": ["shop"]}}
    machine.serve("http://a/", b"ok")
    assert fetch("http://a/") == "ok"
    with pytest.raises(InitError, match="mine: roleName must be a string"):
        fetch(OBJECT)
