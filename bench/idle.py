"""Idle services side by side, each of which polls the same 1,000 keys once a minute.

A minute is the shortest interval that cfn-hup takes. The pauses are real, so what a service
spends between its polls counts too. The hour is sixty times the mean of a few whole intervals.
"""

import contextlib
import os
import signal

from bench import installation, workload
from bench.servers import Ours, Peer, Service
from tests.fakes import Sandbox
from tests.harness import eventually
from tests.interop import cfn_peers

_INTERVAL = 60
INTERVALS = 3  # After the first, in which each service runs its hook.
FLOOR = "our request alone"
_ONLY_ASKING = """
import sys, time
from collectagent.cloud.client import Cloud
from collectagent.config.loader import Loader
from collectagent.sources.cfn import CfnSource

source, memo = CfnSource(Loader().load({}), Cloud()), {}
while True:
    memo = source.fetch(memo).memo
    time.sleep(float(sys.argv[1]))
"""
_HOOK = "[app]\ntriggers=post.update\npath=Resources.Config.Metadata\naction=true\n"


class _Floor(Ours):
    """It signs the request and recognises the answer, and looks at nothing on its server."""

    def serve(self, interval):
        return self.serving(installation.installed() / "python", "-c", _ONLY_ASKING, interval)


class Meter:
    """Notes a service's CPU time whenever it polls."""

    def __init__(self):
        self.service, self._samples = None, []

    def note_poll(self):
        self._samples.append(self.service and self.service.cpu_ms)

    def hour(self):
        """Its seconds of CPU in an hour, and its resident MiB."""
        patience = 2 * _INTERVAL * (INTERVALS + 2)
        eventually(lambda: len(self._samples) >= INTERVALS + 2, "idle polls", patience, pause=1)
        spent = self._samples[INTERVALS + 1] - self._samples[1]
        return spent / 1000 / INTERVALS * 3600 / _INTERVAL, self.service.resident_mib


@contextlib.contextmanager
def services():
    """A meter for each, by its name. Other work may go on meanwhile."""
    metadata, meters = workload.metadata(), {}
    with contextlib.ExitStack() as stack:
        for name, kind in (("collectagent", Ours), ("os-collect-config", Peer), (FLOOR, _Floor)):
            meter, server = meters.setdefault(name, Meter()), stack.enter_context(kind(metadata))
            server.on_poll = meter.note_poll
            meter.service = stack.enter_context(server.serve(_INTERVAL))
        meters["cfn-hup"] = stack.enter_context(_cfn_hup(metadata))
        yield meters


@contextlib.contextmanager
def _cfn_hup(metadata):
    meter = Meter()

    def count(request, _connection):
        if request.query.get("Action") == "DescribeStackResource":
            meter.note_poll()

    with Sandbox(metadata, record=False) as sandbox, cfn_peers.new_guest("aws", sandbox) as guest:
        sandbox.intercept, sandbox.aws.keys = count, {"KEY": "secret"}
        where = f"stack=sandbox\nregion={sandbox.aws.region}\nurl={sandbox.aws.url}\n"
        keys = guest.credential_file("KEY", "secret")
        main = f"[main]\n{where}credential-file={keys}\ninterval={_INTERVAL // 60}\n"
        guest.write("/etc/cfn/cfn-hup.conf", main)
        guest.write("/etc/cfn/hooks.d/app.conf", _HOOK)
        guest.run("cfn-hup")
        pid_file = guest.path("/var/run/cfn-hup.pid")
        meter.service = Service(int(eventually(lambda: pid_file.exists() and pid_file.read_text())))
        try:
            yield meter
        finally:
            os.kill(meter.service.pid, signal.SIGKILL)
