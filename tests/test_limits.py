"""Input past a limit is refused by the real command, in little memory and CPU time."""

import zlib

import pytest

from collectagent.metadata.document import MAX_BYTES
from tests.fakes.messages import HANG_UP, Reply
from tests.harness import COMMAND

CAPS = f'ulimit -v {256 * 1024} && ulimit -t 5 && exec "$@"'
NEARLY = MAX_BYTES - 1024
MIB = b" " * 2**20


def capped(server, expect):
    arguments = ("-c", CAPS, "sh", COMMAND, "--once", "--timeout", 0)
    return server.run(*arguments, command="sh", expect=expect).stderr


def filled(start, filler, end):
    return start + filler * (NEARLY // len(filler)) + end


def gzip_bomb():
    """A gigabyte. After a full flush the compressor's output can simply be repeated."""
    packer = zlib.compressobj(wbits=31)
    first, again = (packer.compress(MIB) + packer.flush(zlib.Z_FULL_FLUSH) for _ in range(2))
    return first + again * 1023


def gzip_twice():
    packer = zlib.compressobj(wbits=31)
    return packer.compress(gzip_bomb()) + packer.flush()


def described(metadata):
    return b"<StackResourceDetail><Metadata>%s</Metadata></StackResourceDetail>" % metadata


def entities():
    levels = "".join(f'<!ENTITY e{n + 1} "{f"&e{n};" * 10}">' for n in range(10))
    return f'<!DOCTYPE x [<!ENTITY e0 "ha">{levels}]>'.encode() + described(b"&e10;")


def attributes():
    some = b"".join(b' @%x=""' % n for n in range(4096))
    return b"<x%s/>" % b"".join(some.replace(b"@", b"a%03x" % n) for n in range(700))


REPLIES = {
    "declared size": ("cfn", lambda: b"", {"Content-Length": str(MAX_BYTES + 1)}, "32 MiB"),
    "gzip": ("request", gzip_bomb, {"Content-Encoding": "gzip"}, "32 MiB"),
    "gzip twice": ("request", gzip_twice, {"Content-Encoding": "gzip, gzip"}, "32 MiB"),
    "XML entities": ("cfn", entities, {}, "not what CloudFormation sends"),
    "XML nesting": ("cfn", lambda: filled(b"", b"<x>", b""), {}, "not what CloudFormation sends"),
    "XML attributes": ("cfn", attributes, {}, "not what CloudFormation sends"),
    "101 levels": ("cfn", lambda: described(b'{"a":' * 101 + b"1" + b"}" * 101), {}, "100 levels"),
    "endless levels": ("request", lambda: b"[" * 900_000, {}, "100 levels"),
    "tiny maps": ("request", lambda: filled(b'{"a":[', b"{},", b"0]}"), {}, "1,000,000 values"),
    "tiny strings in XML": (
        "cfn",
        lambda: described(filled(b'{"a":[', b'"ab",', b"0]}")),
        {},
        "1,000,000 values",
    ),
    # Python holds every character of such a string in four bytes.
    "wide text": ("request", lambda: filled('{"a":"😀'.encode(), b"x", b'"}'), {}, "more memory"),
    "wide text in XML": (
        "cfn",
        lambda: described(filled('{"a":"😀'.encode(), b"x", b'"}')),
        {},
        "more memory",
    ),
}


@pytest.mark.slow
@pytest.mark.parametrize("case", REPLIES)
def test_a_reply_past_a_limit_is_refused_and_runs_nothing(server, sandbox, case):
    transport, make_body, headers, cause = REPLIES[case]
    reply = Reply(200, make_body(), headers)
    server.boot(sandbox.block(transport))
    server.hook("10-hook")
    sandbox.intercept = lambda *_: reply
    assert cause in capped(server, expect=3)
    assert server.ran == []


def test_a_reply_without_an_end_is_read_little_further_than_the_limit(server, sandbox):
    sent = []

    def pour(request, connection):
        connection.sendall(b"HTTP/1.1 200 OK\r\n\r\n")
        while True:
            connection.sendall(MIB)
            sent.append(len(MIB))
            if sum(sent) > 8 * MAX_BYTES:
                return HANG_UP

    sandbox.intercept = pour
    assert "32 MiB" in capped(server, expect=3)
    assert sum(sent) < 3 * MAX_BYTES  # The kernel's buffers take some.


def test_a_local_file_past_the_limit_is_refused(server):
    with server.write("/var/lib/os-collect-config/local-data/huge", "").open("wb") as sparse:
        sparse.truncate(2**30)
    assert "huge is larger than the limit of 32 MiB" in capped(server, expect=3)


def test_a_large_and_deep_reply_within_the_limits_is_applied_under_the_same_caps(server, sandbox):
    deep = "bottom"
    for _ in range(99):
        deep = [deep]
    sandbox.metadata = {"deep": deep, "text": "x" * 2**20, "hosts": list(range(20_000))}
    server.hook("10-hook")
    capped(server, expect=0)
    assert server.ran == ["10-hook"]
