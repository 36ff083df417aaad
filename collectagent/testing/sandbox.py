"""A stack on loopback: it serves a file that somebody is editing, and shows each signal."""

from __future__ import annotations

import contextlib
import json
import secrets
import socketserver
import sys
import threading
from http.server import BaseHTTPRequestHandler
from pathlib import Path
from typing import Any, TextIO

from collectagent.errors import ConfigError
from collectagent.metadata.document import Document, digest
from collectagent.system.files import explain
from collectagent.system.log import one_line
from collectagent.testing.metadata_file import read_metadata


class Sandbox(socketserver.ThreadingTCPServer):
    allow_reuse_address = daemon_threads = True
    timeout = 0.2

    def __init__(self, file: Path, port: int) -> None:
        self.file, self._lock, self._complaint = file, threading.Lock(), ""
        self._document = self._read()
        self._handle = secrets.token_hex(16)
        try:
            super().__init__(("127.0.0.1", port), _Exchange)
        except (OSError, OverflowError) as error:
            why = explain(error) if isinstance(error, OSError) else "it must be from 0 to 65535"
            raise ConfigError(f"cannot listen on {port}: {why}; choose another --port") from None
        self.origin = f"http://127.0.0.1:{self.server_address[1]}"
        self.secret_path = f"/{secrets.token_hex(16)}"  # Other users can reach loopback too.

    def metadata(self) -> Document:
        """Other data comes with a new handle, as in a stack update, so that each is answered."""
        with self._lock:
            try:
                document, self._complaint = self._read(), ""
            except ConfigError as error:
                if str(error) != self._complaint:
                    say(f"{error}; still serving the last good version", sys.stderr)
                document, self._complaint = self._document, str(error)
            if digest(document) != digest(self._document):
                self._document, self._handle = document, secrets.token_hex(16)
            handle = f"{self.origin}/v1/waitcondition/{self._handle}/resources/Handle"
            return {"completion-handle": handle, **self._document}

    def _read(self) -> Document:
        if self.file.exists() and not self.file.is_file():
            raise ConfigError(f"{self.file} is not a regular file")
        return read_metadata(self.file)


class _Exchange(BaseHTTPRequestHandler):
    server: Sandbox

    def parse_request(self) -> bool:
        return super().parse_request() and not self.server.file.with_name("cut-off").exists()

    def do_GET(self) -> None:
        if self.path == self.server.secret_path:
            self._reply(200, self.server.metadata())
        else:
            self._reply(404, {})

    def do_PUT(self) -> None:
        try:
            body = json.loads(self.rfile.read(int(self.headers.get("Content-Length", 0))))
            fields = {"id": body["UniqueId"], "reason": body["Reason"], "data": body["Data"]}
            shown = (f"{name}={json.dumps(v, ensure_ascii=False)}" for name, v in fields.items())
            say(" ".join([body["Status"], *shown]))
        except (ValueError, LookupError, TypeError):
            self._reply(400, {"message": "a signal has Status, Reason, UniqueId and Data"})
        else:
            self._reply(200, {})

    def _reply(self, status: int, document: Document) -> None:
        with contextlib.suppress(OSError):  # A client may leave at any moment.
            self.send_response(status)
            self.end_headers()
            self.wfile.write(json.dumps(document).encode())

    def log_message(self, format: str, *args: Any) -> None:
        """Stay quiet, since the output belongs to the sandbox's user."""


def say(line: str, stream: TextIO | None = None) -> None:
    stream = stream or sys.stdout
    encoded = one_line(line).encode(stream.encoding, "backslashreplace")
    with contextlib.suppress(OSError):  # A reader that has gone must not cost the agent its reply.
        print(encoded.decode(stream.encoding), file=stream, flush=True)
