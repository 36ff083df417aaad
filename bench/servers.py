"""A server with one agent on it, and a sandbox for it to poll.

Both agents use their default paths, inside a mount namespace that keeps them off this machine.
"""

import contextlib
import json
import sys
import tempfile
import time
from pathlib import Path
from typing import NamedTuple

from bench import installation
from tests.fakes import Sandbox
from tests.harness import eventually
from tests.interop import peers

_METER = Path(__file__).with_name("meter.py")
_UNGUARDED = {"PYTHONPATH": ""}  # The tests' network guard would be measured too.
_HOOK = "#!/bin/sh\ndate +%s.%N >> /var/work/runs\n"


class Usage(NamedTuple):
    cpu_ms: float  # User and system, with that of the processes that it waited for.
    peak_mib: float
    output: str


class _Server(contextlib.ExitStack):
    def __init__(self, metadata, transport="cfn"):
        super().__init__()
        self.sandbox = self.enter_context(Sandbox(record=False))
        self.sandbox.intercept = self._count
        self.polls = 0
        self.on_poll = lambda: None  # Called while the agent waits for its answer.
        self.block = {
            "collectors": [transport],
            transport: self.sandbox.block(transport)[transport],
        }
        self.sandbox.metadata = {**metadata, "completion-handle": self.sandbox.new_handle()}
        self.guest = peers.Guest(Path(self.enter_context(tempfile.TemporaryDirectory())), "real")
        self.set_up()

    def measure(self, *command):
        meter = [peers.installed() / "python", "-IS", _METER]
        done = self.guest.run(*map(str, [*meter, *command]), env=_UNGUARDED)
        if done.returncode:
            sys.exit(f"{command} exited with {done.returncode}:\n{done.stderr.decode()}")
        output, _, figures = done.stdout.decode().strip().rpartition("\n")
        cpu, peak = map(float, figures.split())
        return Usage(cpu * 1000, peak / 1024, output.strip())

    @contextlib.contextmanager
    def serving(self, *command):
        with self.guest.start(*map(str, command), env=_UNGUARDED) as process:
            try:
                yield Service(process.pid)
            finally:
                process.terminate()

    def await_polls(self, count):
        wanted = self.polls + count
        try:
            while (seen := self.polls) < wanted:
                eventually(lambda: self.polls > seen)
        except AssertionError:
            sys.exit(f"the agent does not poll:\n{self._log[-2000:]}")

    def change(self, value):
        old = self.sandbox.metadata
        self.sandbox.metadata = {**old, "service0": {**old["service0"], "password": value}}

    @property
    def hook_starts(self):
        runs = self.guest.path("/var/work/runs")
        return [float(line) for line in runs.read_text().split()] if runs.exists() else []

    @property
    def log_lines(self):
        return self._log.count("\n")

    @property
    def _log(self):
        return self.guest.path("printed").read_text()

    def _count(self, request, _connection):
        if "Action" in request.query or request.path.endswith("/metadata"):
            self.polls += 1
            self.on_poll()


class Ours(_Server):
    def set_up(self):
        self._command = installation.installed() / "collectagent"
        self._boot()
        self.add_hooks(1)

    def add_hooks(self, count):
        for number in range(count):
            self.guest.write(f"/etc/collectagent/hooks.d/{number:03}", _HOOK, 0o755)

    def add_settings_file(self):
        self.guest.write("/etc/collectagent/collectagent.yaml", "polling_interval: 30\n")

    def once(self):
        return self.measure(self._command, "--once", "--timeout", "0")

    def get(self, key):
        return self.measure(self._command, "get", key)

    def serve(self, interval):
        self._boot(polling_interval=interval, min_polling_interval=interval)
        return self.serving(self._command)

    def _boot(self, **settings):
        boot_data = {"os-collect-config": {**self.block, **settings}}
        self.guest.write("/var/lib/heat-cfntools/cfn-init-data", json.dumps(boot_data))


class Peer(_Server):
    def set_up(self):
        (transport,) = self.block["collectors"]
        lines = ["[DEFAULT]", "command = /var/work/hook", f"[{transport}]"]
        lines += (f"{name} = {value}" for name, value in self.block[transport].items())
        self.guest.write("/etc/os-collect-config.conf", "\n".join(lines))
        self.guest.write("/var/work/hook", _HOOK, 0o755)
        # Named, because its default collectors include the cloud's metadata service.
        self._command = [peers.installed() / "os-collect-config", transport]

    def once(self):
        return self.measure(*self._command, "--one-time")

    def get(self, key):
        return self.measure(peers.installed() / "os-apply-config", "--key", key, "--type", "raw")

    def serve(self, interval):
        pace = ["--polling-interval", interval, "--min-polling-interval", interval]
        return self.serving(*self._command, *pace)


class Service(NamedTuple):
    """A running agent, as the kernel sees it."""

    pid: int

    @property
    def cpu_ms(self):
        """Of all its threads, past ones too, from the clock that clock_getcpuclockid(3) names."""
        return time.clock_gettime(~self.pid << 3 | 2) * 1000

    @property
    def resident_mib(self):
        status = Path(f"/proc/{self.pid}/status").read_text()
        return int(status.partition("VmRSS:")[2].split()[0]) / 1024

    @property
    def open_files(self):
        return len(list(Path(f"/proc/{self.pid}/fd").iterdir()))
