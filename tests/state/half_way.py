"""A server in the middle of its work, whose state each release writes once into released/.

    python -m tests.state.half_way PATH_OF_THAT_RELEASES_COMMAND FORMAT

The stack and the lock are reached through a proxy, so that the state holds no port of the day.
"""

import contextlib
import json
import shutil
import sys
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path

import requests

from tests.harness import FAST, Server

RELEASED = Path(__file__).parent / "released"
HEAT, ETCD = "http://heat.invalid", "http://etcd.invalid"
HANDLE = f"{HEAT}/v1/waitcondition/Handle"
IDS = {name: f"00000000-0000-4000-8000-00000000000{n}" for n, name in enumerate(["done", "unsent"])}


class Stack(HTTPServer):
    """Serves `metadata`, and notes each signal as (the path's last word, the body)."""

    def __init__(self, etcd=None):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.metadata, self.signals, self.deaf, self.etcd = {}, [], False, etcd
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()

    def close(self):
        self.shutdown()
        self.server_close()


class _Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        self._answer(200, json.dumps(self.server.metadata).encode())

    def do_PUT(self):
        body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        if self.path.startswith(ETCD):
            reply = requests.post(self.path.replace(ETCD, self.server.etcd.url), json=body)
            self._answer(reply.status_code, reply.content)
            return
        if not self.server.deaf:
            self.server.signals.append((self.path.rpartition("/")[2], body))
        self._answer(503 if self.server.deaf else 200, b"{}")

    do_POST = do_PUT

    def _answer(self, status, body):
        self.send_response(status)
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *_):
        pass


def configure(server, stack, **more):
    """With nothing that an earlier release would refuse."""
    proxy = f"http://127.0.0.1:{stack.server_port}"
    settings = {**FAST, "request": {"metadata_url": f"{HEAT}/metadata"}, "http_proxy": proxy}
    server.write("/etc/collectagent/collectagent.yaml", json.dumps(settings | more))


def furnish(server, stack):
    """All that is outside the state directory."""
    configure(server, stack)
    server.write("/etc/collectagent/templates/etc/app.conf", "port = {{port}}\n")
    server.hook("10-reload", 'echo reloaded > "$COLLECTAGENT_OUTPUT"', watch="/etc/app.conf")
    picky = '[ "$(collectagent get port)" = 80 ] || [ -e "$COLLECTAGENT_ROOT/mended" ]'
    server.hook("20-picky", picky, watch="port")


def metadata(port, *deployments):
    entries = [
        {
            "id": IDS[name],
            "name": name,
            "group": "script",
            "config": f'echo {name} >> "$COLLECTAGENT_ROOT/deployed"; echo {name} has run',
            "inputs": [{"name": "deploy_signal_id", "value": f"{HEAT}/v1/signal/{name}"}],
        }
        for name in deployments
    ]
    return {"port": port, "completion-handle": HANDLE, "deployments": entries}


@contextlib.contextmanager
def example_server():
    root = Path("/srv/example")  # The state names it.
    root.mkdir()
    try:
        yield Server(root)
    finally:
        shutil.rmtree(root)


def write(command, number):
    with example_server() as server, contextlib.closing(Stack()) as stack:
        furnish(server, stack)
        stack.metadata = metadata(80, "done")
        server.once(command=command)
        stack.metadata, stack.deaf = metadata(81, "done", "unsent"), True
        server.once(command=command, timeout=0, expect=1)
        shutil.copytree(server.state, RELEASED / f"format-{number}")


if __name__ == "__main__":
    write(*sys.argv[1:])
