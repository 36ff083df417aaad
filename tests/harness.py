"""A server of the tests' own: the real command, under a root directory that stands in for `/`."""

import contextlib
import io
import json
import os
import signal
import subprocess
import sys
import textwrap
import time
import uuid
from pathlib import Path

COMMAND = str(Path(sys.executable).with_name("collectagent"))
PATIENCE = 60
FAST = {"polling_interval": 0.1, "min_polling_interval": 0.05}
# Each run adds one line: the hook's name, its reason and its changes.
RECORD = (
    'printf \'["%s", "%s", %s]\\n\' "${0##*/}" "$COLLECTAGENT_REASON" '
    '"$(cat "$COLLECTAGENT_CHANGES")" >> "$COLLECTAGENT_ROOT/runs"'
)


def eventually(probe, what="a condition", timeout=PATIENCE, pause=0.02):
    """The first true value of `probe()`."""
    deadline = time.monotonic() + timeout
    while not (found := probe()):
        assert time.monotonic() < deadline, f"waited {timeout} s for {what}"
        time.sleep(pause)
    return found


def is_running(pid):
    try:
        return Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[0] not in "ZX"
    except OSError:
        return False


def _as_text(output):
    """As `subprocess` reads it, line endings too."""
    return io.TextIOWrapper(io.BytesIO(output), errors="replace").read()


class Server:
    """The command is forked where it can be. Give `fresh=True` for a Python of its own.

    `run`, `once` and `start` also take a `fault`, as `Forker.start` does.
    """

    forker = None  # Only tests have one, since benchmarks measure the start too.

    def __init__(self, root, instance="server-1"):
        self.root = Path(root)
        self.hooks = self.path("/etc/collectagent/hooks.d")
        self.state = self.path("/var/lib/collectagent")
        self.env = {**os.environ, "COLLECTAGENT_ROOT": str(self.root)}
        self._started = []
        self.write("/var/lib/cloud/data/instance-id", instance + "\n")
        self.write("/etc/machine-id", "disk-1\n")
        self.write("/proc/sys/kernel/random/boot_id", "boot-1\n")

    def path(self, name):
        return self.root / name.lstrip("/")

    def write(self, name, content, mode=0o644):
        """Atomically, so that a running agent never sees half of it."""
        path = self.path(name)
        path.parent.mkdir(parents=True, exist_ok=True)
        partial = path.with_name(f".{path.name}.partial")
        partial.write_bytes(content if isinstance(content, bytes) else content.encode())
        partial.chmod(mode)
        return partial.replace(path)

    def boot(self, block):
        """As Heat leaves it, given the content of an `os-collect-config` block."""
        self.write("/var/lib/heat-cfntools/cfn-init-data", json.dumps({"os-collect-config": block}))

    def configure(self, **settings):
        settings["health"] = {"watch_for": 0, **settings.get("health", {})}
        self.write("/etc/collectagent/collectagent.yaml", json.dumps({**FAST, **settings}))

    def reboot(self):
        self.write("/proc/sys/kernel/random/boot_id", os.urandom(8).hex())

    def hook(self, name, body="", **headers):
        """A shell hook that records its run, and then does what the body says."""
        lines = [f"# collectagent-{key}: {value}" for key, value in headers.items()]
        script = "\n".join(["#!/bin/sh", *lines, RECORD, textwrap.dedent(body), ""])
        return self.write(f"/etc/collectagent/hooks.d/{name}", script, 0o755)

    @property
    def runs(self):
        """[name, reason, changes] for each run of a hook so far."""
        path = self.root / "runs"
        lines = path.read_text().split("\n")[:-1] if path.exists() else []
        return [json.loads(line) for line in lines]

    @property
    def ran(self):
        return [name for name, _, _ in self.runs]

    def run(self, *arguments, expect=0, command=COMMAND, fresh=False, **options):
        """`expect` is the exit status, or None for any."""
        words, options = [str(command), *map(str, arguments)], {"env": self.env, **options}
        if not fresh and self._can_fork(words, options):
            done = self.forker.run(words, timeout=PATIENCE, **options)
            done.stdout, done.stderr = _as_text(done.stdout), _as_text(done.stderr)
        else:
            options = {"timeout": PATIENCE, "errors": "replace", **options}
            done = subprocess.run(words, capture_output=True, check=False, **options)
        assert "Traceback" not in done.stderr, done.stderr
        assert expect in (None, done.returncode), f"{done.returncode}\n{done.stdout}{done.stderr}"
        return done

    def once(self, *arguments, timeout=20, **options):
        return self.run("--once", "--timeout", timeout, *arguments, **options)

    def status(self):
        return json.loads(self.run("status", "--json", expect=None).stdout)

    def start(self, *arguments, command=COMMAND, fresh=False, **options):
        """In the background. The process has `log()`, and is ended with the test."""
        log = self.root / f"log-{len(self._started)}"
        words, options = [str(command), *map(str, arguments)], {"env": self.env, **options}
        forks = not fresh and self._can_fork(words, options)
        start = self.forker.start if forks else subprocess.Popen
        with log.open("wb") as stream:
            process = start(words, **{"stdout": stream, "stderr": stream, **options})
        process.log = lambda: log.read_text(errors="replace")
        self._started.append(process)
        return process

    def close(self):
        for process in self._started:
            process.kill()
            process.wait()
        for pid_file in (self.state / "hook.pid", self.state / "deployment.pid"):
            with contextlib.suppress(OSError, ValueError, IndexError):
                pid, started, *_ = pid_file.read_text().split()
                if Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[19] == started:
                    os.killpg(int(pid), signal.SIGKILL)

    def _can_fork(self, words, options):
        return (
            self.forker
            and set(options) <= {"env", "cwd", "fault"}
            and os.path.realpath(words[0]) == os.path.realpath(COMMAND)
            and self.forker.can_run(words, options["env"])
        )


def wait_for_polls(sandbox, count=3):
    """Until the agent has been through at least `count - 1` whole cycles from now."""
    seen = len(sandbox.requests)
    eventually(lambda: len(sandbox.requests) >= seen + count, f"{count} more polls")


def deployment(sandbox, name, config, *, group="script", transport="CFN_SIGNAL", **fields):
    """An entry of Heat's `deployments` list. `inputs` is a dict, and `outputs` a list of names."""
    inputs = [
        {"name": k, "type": "String", "value": v} for k, v in fields.pop("inputs", {}).items()
    ]
    return {
        "id": str(uuid.uuid4()),
        "name": name,
        "group": group,
        "config": config,
        "options": {},
        "inputs": [*inputs, *sandbox.deployment_inputs(transport, name)],
        "outputs": [{"name": n, "error_output": False} for n in fields.pop("outputs", [])],
        **fields,
    }
