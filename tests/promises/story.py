"""Stack updates that a fault cuts short, and what must be true after each of them.

Every round publishes a new version with a new handle. A signal is checked at the moment of its
arrival against what is then on the server's disk, so a SUCCESS that comes early is caught.
"""

import itertools
import json
import shutil
import signal

from tests.harness import deployment, eventually
from tests.promises import faults
from tests.promises.looks import out_of_order

# It leaves its file torn for a while, and notes it if another run of itself is under way.
_APPLY = """
    cd "$COLLECTAGENT_ROOT"
    exec 9> "${0##*/}.lock"
    flock -n 9 || touch overlapped
    echo torn > "${0##*/}.applied"
    cat %s > "${0##*/}.applied"
"""


class Story:
    """`parts` are any of hooks, templates, own signal and deployment."""

    def __init__(self, server, sandbox, parts, *, first_boot=False):
        self.server, self.sandbox, self.parts, self.first_boot = server, sandbox, parts, first_boot
        self.version = self.round = 0
        self.lies = []
        self._versions = itertools.count(1)
        sandbox.on_signal = self._check_arrival
        if "templates" in parts:
            server.write("/etc/collectagent/templates/etc/app/app.conf", '{"version": {{version}}}')
            server.hook("05-reload", _APPLY % "etc/app/app.conf", watch="/etc/app/app.conf")
        for name in ("10-first", "20-second") if "hooks" in parts else ():
            server.hook(name, _APPLY % '"$COLLECTAGENT_METADATA"', watch="version")
        if "own signal" in parts:
            own = "collectagent signal --data own --timeout 0 || true"
            server.hook("30-signal", _APPLY % '"$COLLECTAGENT_METADATA"' + own, watch="version")
        self._publish(next(self._versions))
        server.once()

    def kill_at_every_effect(self, side, kinds=faults.LASTING, then=("restart",)):
        """The effects at which it was killed. The ways to go on are taken by turns."""
        return self._enumerate(lambda n: ("kill", n, side, kinds), self._check_kill, then)

    def break_disk_at_every_write(self, code, words):
        def check(done):
            # Writes that only clean up may fail without a word.
            assert done.returncode == 0 or words in done.stderr

        return self._enumerate(lambda n: ("break_disk", n, code), check, ("restart",))

    def _enumerate(self, fault, check, ways):
        struck = []
        for number, way in enumerate(itertools.cycle(ways)):
            earlier = self.version
            if self.first_boot:
                shutil.rmtree(self.server.state)
            self._publish(next(self._versions))
            done = self.server.once(fault=fault(number), expect=None)
            if "FAULT: " not in done.stderr:
                assert done.returncode == 0, done.stderr
                break
            struck.append(done.stderr.partition("FAULT: ")[2].partition("\n")[0])
            try:
                check(done)
                self._go_on(way, earlier)
            except AssertionError as error:
                raise AssertionError(f"{struck[-1]}, {way}: {error}\n{done.stderr}") from error
        return struck

    def _check_kill(self, done):
        assert done.returncode == -signal.SIGKILL
        # What it had sent must be judged by the disk as it left it.
        eventually(lambda: not self.sandbox._server._open, "its last request to be read")

    def _go_on(self, way, earlier):
        logs = []
        if way == "outage":
            out_of_order(self.sandbox, polls=True)
            logs.append(self.server.once(timeout=0, expect=None).stderr)
            out_of_order(self.sandbox)
        elif way == "rollback":
            self.version = earlier
            self.sandbox.metadata = {**self.sandbox.metadata, "version": earlier}
        done = self.server.once(expect=None)
        failures = [s for s in self.sandbox.signals if not s.success]
        assert done.returncode in ((0, 1) if failures else (0,)), done.stderr
        assert not any("damaged" in log or "is missing" in log for log in [*logs, done.stderr])
        assert self._behind() == []
        assert self.lies == []
        assert not self.server.path("overlapped").exists()
        self._check_handle()
        if "deployment" in self.parts:
            self._check_deployment()

    def _check_handle(self):
        told = [s for s in self.sandbox.signals if s.handle == self.handle]
        assert told and told[-1].success, "the handle's signal is forgotten"
        assert {s.id for s in told} == {"server-1"}
        assert (
            "own signal" not in self.parts or self.version != self.round or told[-1].data == "own"
        )

    def _check_deployment(self):
        [result] = [s for s in self.sandbox.signals if s.handle == self.script]
        runs = self.server.path(self.script)
        assert not runs.exists() or runs.read_text() == "ran\n", "the deployment ran twice"
        if result.success:
            assert runs.exists()
            assert result.data == {"answer": "42\n"}
        else:
            assert result.body["deploy_stderr"]

    def _publish(self, version):
        self.version = self.round = version
        self.handle, self.script = self.sandbox.new_handle(), f"script-{version}"
        metadata = {"version": version, "completion-handle": self.handle}
        if "deployment" in self.parts:
            script = f'echo ran >> "$COLLECTAGENT_ROOT/{self.script}"\n'
            script += "echo 42 > $heat_outputs_path.answer\n"
            entry = deployment(self.sandbox, self.script, script, outputs=["answer"])
            metadata["deployments"] = [entry]
        self.sandbox.signals.clear()
        self.sandbox.metadata = metadata

    def _behind(self):
        """The hooks whose work is not, at this moment, that of the newest version."""
        found = []
        for hook in sorted(self.server.hooks.glob("*")):
            applied = self.server.path(f"{hook.name}.applied")
            text = applied.read_text() if applied.exists() else ""
            if text[-1:] != "}" or json.loads(text)["version"] != self.version:
                found.append(hook.name)
        return found

    def _check_arrival(self, received):
        mine = received.handle == self.handle and received.success and received.data != "own"
        if mine and (behind := self._behind()):
            self.lies.append(f"SUCCESS before {behind}")
