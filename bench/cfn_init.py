"""cfn-init, beside that of aws-cfn-bootstrap 1.4-31."""

import contextlib
import json
import statistics
import sys
import tarfile
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from typing import NamedTuple

from bench import installation
from bench.table import Table, figure, spread
from collectagent.cfn_init import INIT_KEY
from tests.cfn_init.machine import tar
from tests.fakes import Sandbox
from tests.interop import cfn_peers, peers

_METER = Path(__file__).with_name("meter.py")
_DELAY = 0.1
_BIG = 1024**3
_MIB = 1024**2
_INPUT = "/var/lib/heat-cfntools/cfn-init-data"
_WORK = "/var/work/out"
# Every package is installed, but each call that would install one is counted.
_MANAGERS = {
    "dpkg-query": 'case "$*" in *Provides*) echo "install ok installed|web|all|1|" ;; '
    '*) echo "ii installed|web=1" ;; esac',
    "apt-cache": "",
    "apt-get": "echo >> /var/work/installs",
    "pip3": 'test "$1" = list && echo lib==1 || echo >> /var/work/installs',
    "easy_install": "echo >> /var/work/installs",
}
_SERVICE = '#!/bin/sh\ntest "$1" != restart || echo >> /var/work/restarts\n'


class Usage(NamedTuple):
    cpu_ms: float
    wall_ms: float
    peak_mib: float


def run():
    table = Table("", "Real cfn-init", "collectagent", "Target")
    with _web() as url, Sandbox() as sandbox, _guests(sandbox, url) as (*sides, heats):
        local = {
            "files": {
                f"{_WORK}/{n}": {"content": "line\n" * 50, "mode": "000640"} for n in range(20)
            },
            "commands": {str(n): {"command": "true"} for n in range(5)},
        }
        real, ours, heat = _rounds([*sides, heats], local, 15, "cpu_ms")
        met = statistics.median(ours) <= statistics.median(real)
        cells = spread(real, "ms"), spread(ours, "ms")
        table.judge("CPU for 20 files and 5 commands", *cells, target="no more", met=met)
        table.add("The same, beside heat-cfntools 2.0.0", spread(heat, "ms"), cells[1], "")

        remote = {"files": {f"{_WORK}/{n}": {"source": f"{url}/slow"} for n in range(20)}}
        real, ours = _rounds(sides, remote, 9, "wall_ms")
        met = statistics.median(ours) <= statistics.median(real) / 3
        cells = spread(real, "ms"), spread(ours, "ms")
        table.judge("Time for 20 `source` files, 100 ms each", *cells, target="a third", met=met)

        real, ours = (side.second_run(url) for side in sides)
        name = "A second run: files written, installs, restarts"
        table.judge(name, real, ours, target="none", met=ours == "0, 0, 0")

        small, big = (
            [side.first_run({"sources": {_WORK: f"{url}/{name}"}}).peak_mib for side in sides]
            for name in ("small.tar", "big.tar")
        )
        cells = (f"{figure(a)} MiB, {figure(b)} MiB" for a, b in zip(small, big))
        name = "Memory for a source of 10 KiB, and of 1 GiB"
        table.judge(name, *cells, target="within 2 MiB", met=big[1] - small[1] <= 2)
    return table


def _rounds(sides, config, count, measure):
    """They take turns, after a round that warms the caches."""
    rounds = [[getattr(s.first_run(config), measure) for s in sides] for _ in range(count + 1)]
    return zip(*rounds[1:])


class _Side:
    def __init__(self, guest, command):
        self._guest, self._command = guest, list(map(str, command))
        guest.path("/var/tmp").mkdir()
        guest.write("/etc/init.d/web", _SERVICE, 0o755)
        for name, body in _MANAGERS.items():
            guest.write(f"/bin/{name}", f"#!/bin/sh\n{body}\n", 0o755)
        # The machine's own `service` would ask its systemd.
        guest.write("/var/work/service", '#!/bin/sh\nexec "/etc/init.d/$1" "$2"\n', 0o755)

    def first_run(self, config):
        assert (
            self._guest.run("rm", "-rf", _WORK, "/var/lib/cfn-init", "/var/cache").returncode == 0
        )
        return self._measure(config)

    def second_run(self, url):
        files = {f"{_WORK}/{n}": {"content": "a"} for n in range(10)}
        files |= {f"{_WORK}/{n}": {"source": f"{url}/small.tar"} for n in range(10, 20)}
        packages = {"apt": {"web": []}, "python": {"lib": "1"}}
        triggers = {"files": list(files), "sources": [_WORK], "packages": {"python": ["lib"]}}
        config = {"packages": packages, "sources": {_WORK: f"{url}/small.tar"}, "files": files}
        config["services"] = {"sysvinit": {"web": {"ensureRunning": "true", **triggers}}}
        self.first_run(config)
        before = self._versions()
        counters = [self._guest.path(f"/var/work/{name}") for name in ("installs", "restarts")]
        for counter in counters:
            counter.write_text("")
        self._measure(config)
        written = len(self._versions().items() - before.items())
        return ", ".join(map(str, [written, *(len(counter.read_text()) for counter in counters)]))

    def _versions(self):
        return {path: path.stat().st_ctime_ns for path in self._guest.path(_WORK).iterdir()}

    def _measure(self, config):
        self._guest.write(_INPUT, json.dumps({INIT_KEY: {"config": config}}))
        meter = [str(peers.installed() / "python"), "-IS", str(_METER)]
        script = (
            "mount -n -t tmpfs tmpfs /run && mount -n --bind service /usr/sbin/service && "
            'date +%s.%N && "$@" && date +%s.%N'
        )
        # Its network is private, so it needs no guard, which would be measured too.
        command = ["sh", "-c", script, "sh", *meter, "/usr/bin/env", *self._command]
        done = self._guest.run(*command, env={"PYTHONPATH": ""})
        if done.returncode:
            sys.exit(f"{self._command} exited with {done.returncode}:\n{done.stderr.decode()}")
        start, cpu, peak, end = map(float, done.stdout.split())
        return Usage(cpu * 1000, (end - start) * 1000, peak / 1024)


@contextlib.contextmanager
def _guests(sandbox, url):
    # Each starts through one `env`.
    _, *real = *cfn_peers.aws_tools()("cfn-init"), _INPUT
    _, *heats = cfn_peers.heat_tools()("cfn-init")
    ours = [installation.installed() / "collectagent", "cfn-init", _INPUT]
    with contextlib.ExitStack() as stack:
        yield [
            _Side(stack.enter_context(cfn_peers.new_guest("ours", sandbox, url)), command)
            for command in (real, ours, heats)
        ]


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    wbufsize = -1  # The head and the body in one packet, as a real server sends them.

    def do_GET(self):
        pieces = [tar({"member": b"a"}, "") if self.path.endswith(".tar") else b"line\n" * 50]
        if self.path == "/slow":
            time.sleep(_DELAY)
        elif self.path == "/big.tar":
            info = tarfile.TarInfo("member")
            info.size = _BIG
            pieces = [info.tobuf(), *[b"a" * _MIB] * (_BIG // _MIB), bytes(1024)]
        self.send_response(200)
        self.send_header("Content-Length", str(sum(map(len, pieces))))
        self.end_headers()
        self.wfile.writelines(pieces)

    def log_message(self, *_):
        pass


class _Server(ThreadingHTTPServer):
    request_queue_size = 64


@contextlib.contextmanager
def _web():
    with _Server(("127.0.0.1", 0), _Handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}"
        server.shutdown()
