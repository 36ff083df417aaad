"""The servers: how each one starts, and how to tell that it works."""

import socket
from collections.abc import Callable
from typing import NamedTuple

from control.api import login, request, wait_for
from control.errors import Error
from control.install import redis_server
from control.layout import PORTS, SOURCE, STATE, SWIFT_STORES, URLS, VENV
from control.processes import log_of, running_pid, spawn


class Server(NamedTuple):
    name: str
    ports: list[int]
    command: Callable[[], list[object]]
    probe: Callable[[], object]  # Raises Error or OSError until the server works.

    def start(self) -> None:
        if running_pid(self.name):
            return
        for port in self.ports:
            try:
                socket.create_server(("127.0.0.1", port)).close()
            except OSError:
                advice = "reset, then choose another DEVCLOUD_PORT"
                raise Error(f"port {port} is taken; {advice}") from None
        spawn(self.name, self.command())

    def answers(self) -> bool:
        if not running_pid(self.name):
            return False
        try:
            self.probe()
        except (Error, OSError):
            return False
        return True

    def await_ready(self) -> None:
        log = log_of(self.name)
        wait_for(f"{self.name}; see {log}", lambda: self.answers() or self._exited(), 120)
        if self._exited():
            raise Error(f"{self.name} exited; see {log}")

    def _exited(self) -> bool:
        return not running_pid(self.name)


def _served(name: str, probe: Callable[[], object], *listeners: str) -> Server:
    ports = [PORTS[listener] for listener in (name, *listeners)]
    command = [VENV / "bin/python", SOURCE / "serve.py", name, STATE / f"{name}.conf", *ports]
    return Server(name, ports, lambda: command, probe)


def _swift(name: str, program: str, probe: Callable[[], object]) -> Server:
    command = [VENV / f"bin/swift-{program}-server", STATE / f"swift-{program}.conf", "--verbose"]
    return Server(name, [PORTS[name]], lambda: command, probe)


def _listens(name: str) -> Callable[[], None]:
    return lambda: socket.create_connection(("127.0.0.1", PORTS[name]), 10).close()


def _serves(*urls: str) -> Callable[[], None]:
    """Asked with a token, so that the answer has passed through Keystone and the storage."""

    def probe() -> None:
        token, project = login("demo")
        for url in urls:
            request("GET", url.format(project=project), token=token)

    return probe


KEYSTONE = _served("keystone", lambda: login("admin"))
# In the order in which they come to answer.
SERVERS = [
    KEYSTONE,
    Server(
        "redis", [PORTS["redis"]], lambda: [redis_server(), STATE / "redis.conf"], _listens("redis")
    ),
    *(_swift(store, store, _listens(store)) for store in SWIFT_STORES),
    _swift("swift", "proxy", _serves(URLS["swift"] + "/v1/AUTH_{project}?limit=1")),
    _served("zaqar", _serves(URLS["zaqar"] + "/v2/queues?limit=1")),
    _served(
        "heat",
        _serves(URLS["cfn"] + "/healthcheck", URLS["heat"] + "/v1/{project}/stacks?limit=1"),
        "cfn",
    ),
]
