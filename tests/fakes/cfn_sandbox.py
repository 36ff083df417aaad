"""One stack, served by Heat's CloudFormation API alone."""

from __future__ import annotations

import socket
import ssl
from collections.abc import Callable
from typing import Any

from tests.fakes.cfn_api import CfnApi
from tests.fakes.credentials import new_id
from tests.fakes.messages import Reply, Request
from tests.fakes.receivers import AwsHandle, Received
from tests.fakes.routing import dispatch
from tests.fakes.server import LoopbackServer
from tests.fakes.stack import CONFIG, Stack


class CfnSandbox:
    """It has its address from the start, and answers inside a `with` block.

    `intercept` sees each request first. It returns a reply, HANG_UP, or None for the usual answer.
    """

    def __init__(
        self, host: str = "127.0.0.1", port: int = 0, tls: ssl.SSLContext | None = None
    ) -> None:
        self.on_signal: Callable[[Received], object] | None = None
        self.intercept: Callable[[Request, socket.socket], Reply | None] | None = None
        self._server = LoopbackServer(host, port, tls, self._answer)
        self._stack = Stack(self._receive)
        self._cfn = CfnApi(self._server.origin, self._stack)
        self._routes = self._cfn.routes
        self.url = self._cfn.url

    def __enter__(self) -> CfnSandbox:
        self._server.start()
        return self

    def __exit__(self, *exception: object) -> None:
        self._server.stop()

    @property
    def metadata(self) -> Any:
        """The metadata of the resource `Config`. While it is None, the resource does not exist."""
        return self._stack.resources.get(CONFIG)

    @metadata.setter
    def metadata(self, metadata: Any) -> None:
        self._stack.resources[CONFIG] = metadata

    def block(self) -> dict[str, Any]:
        """The content of an `os-collect-config` block, with the newest access key."""
        key, secret = list(self._cfn.keys.items())[-1]
        section = {
            "metadata_url": self.url,
            "stack_name": self._stack.name,
            "path": f"{CONFIG}.Metadata",
            "access_key_id": key,
            "secret_access_key": secret,
        }
        return {"collectors": ["cfn", "local"], "cfn": section}

    def new_handle(self, *, age: float | None = None) -> Any:
        """A wait condition's URL, signed `age` seconds ago. With None, it never expires."""
        resource = f"handle-{new_id()[:12]}"
        url = self._cfn.wait_condition_url(resource, age)
        self._stack.receivers[resource] = AwsHandle(url)
        return url

    def _answer(self, request: Request, connection: socket.socket) -> Reply:
        intercept = self.intercept
        reply = intercept(request, connection) if intercept else None
        return reply or dispatch(self._routes, request)

    def _receive(self, signal: Received) -> None:
        if self.on_signal:
            self.on_signal(signal)
