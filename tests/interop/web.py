"""etc/examples/heat-web.yaml on real Heat and devcloud's machines, behind HAProxy, under traffic.

The example's intervals are shortened, unless REAL_PACE=1. `pytest -s` shows a row for each update.
"""

import contextlib
import http.client
import json
import os
import socket
import subprocess
import threading
import time
from typing import NamedTuple

from tests.interop.cloud import DEVCLOUD, devcloud, eventually

EXAMPLE = DEVCLOUD.parent / "etc/examples/heat-web.yaml"
REAL_PACE = bool(os.environ.get("REAL_PACE"))
ROLLED_BACK = "[rolled back to the last good version, and the server is healthy again]"
_PATIENCE = 900 if REAL_PACE else 300
_SHORTER = {"polling_interval: 10s": "polling_interval: 2s", "within: 10s": "within: 3s"}
_WITHOUT_NOVA = {
    "environment": {"resource_registry": {"OS::Nova::Server": "server.yaml"}},
    "files": {"server.yaml": (DEVCLOUD / "nova/server.yaml").read_text()},
}
# It tries no request twice, so each that a server fails is counted.
_HAPROXY = """
global
    stats socket unix@admin level admin
defaults
    mode http
    retries 0
    timeout connect 10s
    timeout client 10s
    timeout server 10s
    timeout check 10s
listen web
    bind fd@{listener}
    balance roundrobin
    option httpchk GET /in-service
    server-template server 0-4 127.0.0.1:{closed_port} check inter {probe_every} rise 2 fall 2
"""


def page(text):
    """A value for the parameter `site`."""
    return f"return 200 {text};"


class Outcome(NamedTuple):
    status: str
    reason: str
    tried: list  # The servers that left the pool for it.
    failed_requests: int


class Web:
    def __init__(self, cloud, files, directory, running, edits=(), **parameters):
        """`edits` has pairs of old and new text for the example. `running` ends what it starts."""
        self._template, self._machines = directory / "web.yaml", {}
        self._template.write_text(EXAMPLE.read_text())
        self._edit([*edits, *({} if REAL_PACE else _SHORTER).items()])
        parameters = ({} if REAL_PACE else {"drain_time": 1.5, "steady_for": 1}) | parameters
        parameters |= {"agent_url": files.path("pyz").as_uri(), "agent_sha256": files.sha256("pyz")}
        self._balancer = running.enter_context(contextlib.closing(Balancer(directory)))
        self.stack = cloud.create(self._template, _WITHOUT_NOVA, site=page("first"), **parameters)
        running.callback(self._close)
        self.boot(3)
        self.stack.outputs("CREATE_COMPLETE")
        self.assert_all_serve("first")
        self._traffic = running.enter_context(contextlib.closing(Traffic(self._balancer.port)))

    @property
    def servers(self):
        return sorted(self._machines)

    def boot(self, count):
        def has_all():
            self._machines = json.loads(devcloud("stack", "boot", self.stack.name).stdout)
            return len(self._machines) == count or time.sleep(2)

        eventually(has_all, f"{count} servers")
        for number, name in enumerate(self.servers):
            self._balancer.add(number, self._port(name))

    def update(self, row, *, edits=(), rolls_back=False, meanwhile=None, **parameters):
        """Until the stack has ended. Requests count from the end of the update before."""
        self._edit(edits)
        before, started = self._drains(), time.monotonic()
        self.stack.update(None, {"disable_rollback": not rolls_back}, **parameters)
        if meanwhile:
            meanwhile()
        if rolls_back:
            eventually(lambda: self.stack.status.startswith("ROLLBACK"), "a rollback", _PATIENCE)
        shown = self.stack.wait(_PATIENCE)
        tried = [name for name, count in self._drains().items() if count > before.get(name, 0)]
        failed, sent = self._traffic.count()
        print(
            f"| {row} | {len(tried)} of {len(self.servers)} | {failed} of {sent} | "
            f"{shown['status']} in {time.monotonic() - started:.0f} s | {shown['reason']}"
        )
        return Outcome(shown["status"], shown["reason"], tried, failed)

    def assert_stopped(self, outcome, *causes, serving):
        assert (outcome.status, len(outcome.tried)) == ("UPDATE_FAILED", 1), outcome
        assert outcome.failed_requests == 0
        assert all(cause in outcome.reason for cause in (*causes, ROLLED_BACK)), outcome.reason
        self.assert_all_serve(serving)

    def assert_completed(self, outcome, *, serving, tried):
        assert (outcome.status, len(outcome.tried)) == ("UPDATE_COMPLETE", tried), outcome
        assert outcome.failed_requests == 0
        self.assert_all_serve(serving)

    def assert_all_serve(self, text):
        assert self.pages() == [text] * len(self.servers)
        eventually(lambda: self.in_service() == len(self.servers), "the whole pool")

    def pages(self):
        return [_get(self._port(name)) for name in self.servers]

    def in_service(self):
        return self._balancer.in_service()

    def run(self, server, *command):
        return devcloud("enter", server, *command, check=False).stdout

    def log(self, server):
        return self.run(server, "cat", "/var/log/syslog")

    def _drains(self):
        return {name: self.log(name).count("hook 10-drain (drain)") for name in self.servers}

    def _port(self, server):
        return int(self._machines[server].rpartition(":")[2])

    def _edit(self, edits):
        for old, new in edits:
            text = self._template.read_text()
            assert text.count(old) == 1, old
            self._template.write_text(text.replace(old, new))

    def _close(self):
        for name in self.servers:
            self._template.with_name(f"{name}.log").write_text(self.log(name))
        print(f"the servers' logs are in {self._template.parent}")
        devcloud("stack", "halt", self.stack.name)


class Balancer:
    def __init__(self, directory):
        self._admin = str(directory / "admin")
        self._closed = socket.socket()  # Where the servers are that have yet to be added.
        self._closed.bind(("127.0.0.1", 0))
        with socket.create_server(("127.0.0.1", 0)) as listener:
            self.port, descriptor = listener.getsockname()[1], listener.fileno()
            settings = _HAPROXY.format(
                listener=descriptor,
                closed_port=self._closed.getsockname()[1],
                probe_every="2s" if REAL_PACE else "200ms",
            )
            (directory / "haproxy.cfg").write_text(settings)
            command = ["/usr/sbin/haproxy", "-db", "-q", "-f", "haproxy.cfg"]
            self._process = subprocess.Popen(command, cwd=directory, pass_fds=[descriptor])

    def close(self):
        self._process.kill()
        self._process.wait()
        self._closed.close()

    def add(self, number, port):
        self._ask(f"set server web/server{number} addr 127.0.0.1 port {port}")

    def in_service(self):
        rows = [line.split(",") for line in self._ask("show stat web 4 -1").splitlines()[1:-1]]
        return sum(row[17] == "UP" for row in rows)

    def _ask(self, command):
        with socket.socket(socket.AF_UNIX) as admin:
            admin.connect(self._admin)
            admin.sendall(f"{command}\n".encode())
            with admin.makefile() as answer:
                return answer.read()


class Traffic:
    """Up to 20 requests a second, each on a new connection."""

    def __init__(self, port):
        self._port, self._pages, self._done = port, [], threading.Event()
        self._thread = threading.Thread(target=self._ask)
        self._thread.start()

    def close(self):
        self._done.set()
        self._thread.join()

    def count(self):
        """How many have failed since the last call, and how many were sent."""
        pages, self._pages = self._pages, []
        assert pages
        return pages.count(None), len(pages)

    def _ask(self):
        while not self._done.wait(0.05):
            answer = _get(self._port)
            self._pages.append(answer)


def _get(port):
    """None unless the site works."""
    connection = http.client.HTTPConnection("127.0.0.1", port, timeout=15)
    with contextlib.closing(connection), contextlib.suppress(OSError, http.client.HTTPException):
        connection.request("GET", "/")
        reply = connection.getresponse()
        return reply.read().decode() if reply.status == 200 else None
    return None
