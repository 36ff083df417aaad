"""A change that locks a server out, though the connection on which it polls goes on working."""

import ctypes
import os
import ssl
import subprocess

import pytest
import trustme

from tests.fakes import Sandbox
from tests.harness import Server, eventually
from tests.promises.web import Web, update

CLONE_NEWNET = 0x40000000
FIREWALL = """table inet web
delete table inet web
table inet web {
    chain out {
        type filter hook output priority 0
        {{#closed}}
        tcp flags & (syn | ack) == syn reject with tcp reset
        {{/closed}}
    }
}
"""


@pytest.fixture
def network(monkeypatch):
    """A new one, for this thread and all that it starts. Gives the namespace's name."""
    if os.geteuid() != 0:
        pytest.skip("only root can make a network namespace")
    monkeypatch.setattr(Server, "forker", None)  # It lives in the old one.
    libc = ctypes.CDLL(None)
    with open("/proc/thread-self/ns/net") as old:
        assert libc.unshare(CLONE_NEWNET) == 0
        try:
            subprocess.run(["ip", "link", "set", "lo", "up"], check=True)
            yield os.readlink("/proc/thread-self/ns/net")
        finally:
            assert libc.setns(old.fileno(), CLONE_NEWNET) == 0


def assert_undone(web, sandbox, good, bad, cause):
    update(sandbox, "one", **good)
    web.server.start()
    assert eventually(lambda: web.heard) == "SUCCESS"
    update(sandbox, "two", **bad)
    assert eventually(lambda: web.heard).startswith("the change cut the server off")
    assert cause in web.heard
    assert (web.serving, web.stands()) == ("one", ("rejected", "one", 1))
    update(sandbox, "two", **good)
    assert eventually(lambda: web.heard) == "SUCCESS"


def test_a_firewall_rule_against_new_connections_is_undone(network, bare_server):
    with Sandbox({}) as sandbox:
        web = Web(bare_server, sandbox)
        bare_server.write("/etc/collectagent/templates/etc/web.nft", FIREWALL)
        load = f"[ $(readlink /proc/self/ns/net) = '{network}' ] && nft -f etc/web.nft"
        web.hook("40-firewall", load, watch="/etc/web.nft")
        assert_undone(web, sandbox, {}, {"closed": True}, "refused")


@pytest.mark.parametrize("whose", ["the system's", "the settings'"])
def test_a_replaced_store_of_certificates_is_undone(bare_server, whose):
    ours, other = trustme.CA(), trustme.CA()
    good, bad = ({"ca": ca.cert_pem.bytes().decode()} for ca in (ours, other))
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    ours.issue_cert("127.0.0.1").configure_cert(context)
    store = str(bare_server.write("/etc/ca.pem", good["ca"]))
    bare_server.write("/etc/collectagent/templates/etc/ca.pem", "{{ca}}")
    with Sandbox({}, tls=context) as sandbox:
        web = Web(bare_server, sandbox)
        if whose == "the system's":
            bare_server.env = {n: v for n, v in bare_server.env.items() if "CA_BUNDLE" not in n}
            bare_server.env["SSL_CERT_FILE"] = store
        else:
            web.configure(ca_certificate=store)
        assert_undone(web, sandbox, good, bad, "certificate")
