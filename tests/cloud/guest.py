"""The agent's real sources and courier, put together from settings as the agent does it."""

import os
import socket
import ssl

from collectagent.cloud.client import Cloud
from collectagent.cloud.route import Route
from collectagent.config.layers import from_person
from collectagent.config.loader import resolve
from collectagent.core.records import Signal
from collectagent.errors import AgentError
from collectagent.signals.courier import Courier
from collectagent.sources.catalog import make_source

METADATA = {"answer": 42}
POLLS = ("cfn", "heat", "request", "zaqar")
HANDLES = ("aws", "swift", "token", "cfn", "heat", "zaqar")
EVERY_TRANSPORT = [*(f"poll {name}" for name in POLLS), *(f"signal {kind}" for kind in HANDLES)]


class Guest:
    """Does one thing, such as "poll cfn" or "signal aws", against a sandbox."""

    def __init__(self, sandbox, errand, timeout=20, **written):
        self.sandbox = sandbox
        verb, kind = errand.split()
        self._kind, self._polls = kind, verb == "poll"
        if self._polls:
            written[kind] = {**sandbox.block(kind)[kind], "timeout": timeout}
        written["completion"] = {"timeout": timeout}
        settings = resolve([from_person("the test", written)])
        self.cloud = Cloud(Route.of(settings))
        self._source = make_source(kind, settings, self.cloud) if self._polls else None
        self._courier = Courier(settings, self.cloud)

    def problem(self):
        """Why it must be tried again, or None once it has really arrived."""
        return self._poll() if self._polls else self._signal()

    def _poll(self):
        self.sandbox.publish()
        try:
            assert self._source.fetch({}).document == METADATA
        except AgentError as error:
            return str(error)
        return None

    def _signal(self):
        handle = self.sandbox.new_handle(self._kind)
        signal = self._courier.attempt(Signal(handle, "key", "label", "server-0", success=False))
        if signal.status == "pending":
            return signal.error or "no reason"
        assert signal.status == "sent", signal.error
        assert (self.sandbox.signals[-1].handle, self.sandbox.signals[-1].success) == (
            handle,
            False,
        )
        return None


def forget_this_machines_network(monkeypatch):
    for name in list(os.environ):
        if name.lower().endswith(("_proxy", "_ca_bundle")):
            monkeypatch.delenv(name)
    monkeypatch.setenv("SSL_CERT_FILE", os.devnull)
    monkeypatch.setenv("SSL_CERT_DIR", os.devnull)


def serving(certificate):
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    certificate.configure_cert(context)
    return context


def has_ipv6():
    try:
        socket.create_server(("::1", 0), family=socket.AF_INET6).close()
    except OSError:
        return False
    return True
