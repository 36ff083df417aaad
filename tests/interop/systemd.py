"""A real systemd manager, in mount and PID namespaces of its own. It needs root.

Its control groups are make-believe, so it shows nothing about KillMode= or resource limits.
"""

import os
import subprocess
from pathlib import Path

from tests.harness import PATIENCE, eventually

UNITS = ("collectagent", "collectagent-once", "cfn-hup", "app")
_LIFETIME = "300"
_NAMESPACES = ["unshare", "--mount", "--pid", "--fork", "--kill-child", "--mount-proc"]
# The namespaces, and all that runs in them, end when the test closes this script's input.
_SCRIPT = """
set -e
mount -t tmpfs tmpfs /run
mount -t tmpfs tmpfs /sys/fs/cgroup
mkdir -p /run/systemd/system
mkdir -m700 /run/xdg
for group in init.scope "$@"; do
    mkdir -p "/sys/fs/cgroup/systemd/$group"
    ln -s /dev/null "/sys/fs/cgroup/systemd/$group/cgroup.procs"
done
/lib/systemd/systemd --user </dev/null >&2 &
until [ -S /run/xdg/systemd/private ]; do kill -0 $!; sleep .05; done
echo ready
read -r _
"""


class Manager:
    """Reads its units from the server's /etc/systemd/system."""

    def __init__(self, server):
        self._server = server
        for target in ("default", "basic", "sysinit"):
            self.write(f"{target}.target", "[Unit]\nDefaultDependencies=no\n")
        for unit in UNITS:
            self.amend(unit, f"StandardOutput=append:{server.root}/log\nLimitCORE=0", "log")
        # A user manager is all that there is here, so hooks' commands must go to that.
        wrapper = '#!/bin/sh\nexec /usr/bin/systemctl --user "$@"\n'
        tools = server.write("/tools/systemctl", wrapper, 0o755).parent
        for unit in UNITS:
            self.amend(unit, f"Environment=PATH={tools}:{os.defpath}", "path")
        self._env = {
            **server.env,
            **dict.fromkeys(("HOME", "XDG_RUNTIME_DIR"), "/run/xdg"),
            "SYSTEMD_UNIT_PATH": str(server.path("/etc/systemd/system")),
        }
        groups = [f"app.slice/{unit}.service" for unit in UNITS]
        self._process = subprocess.Popen(
            ["timeout", "-s", "KILL", _LIFETIME, *_NAMESPACES, "bash", "-c", _SCRIPT, "-", *groups],
            env=self._env,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
        )
        assert self._process.stdout.readline() == b"ready\n", "it needs root, and Debian's systemd"
        self._first_process = _child_of(_child_of(self._process.pid))

    def close(self):
        self._process.communicate()
        print(self.log)  # Shown if the test has failed.

    @property
    def log(self):
        path = self._server.root / "log"
        return path.read_text(errors="replace") if path.exists() else ""

    def write(self, name, text):
        self._server.write(f"/etc/systemd/system/{name}", text)

    def amend(self, unit, lines, name="test"):
        self.write(f"{unit}.service.d/{name}.conf", f"[Service]\n{lines}\n")

    def inside(self, *words, expect=0):
        enter = ["nsenter", "--target", self._first_process, "--mount", "--pid"]
        return self._server.run(*enter[1:], *words, command=enter[0], env=self._env, expect=expect)

    def systemctl(self, *words, expect=0):
        return self.inside("systemctl", "--user", *words, expect=expect).stdout.strip()

    def show(self, name, unit="collectagent"):
        return self.systemctl("show", "--value", "--property", name, unit)

    def wait_for(self, name, value, unit="collectagent"):
        eventually(lambda: self.show(name, unit) == value, f"{name}={value}", PATIENCE)

    def kill(self, option, pid, expect=0):
        """By an id in the manager's namespace."""
        self.inside("sh", "-c", 'kill "$0" "$1"', option, pid, expect=expect)


def _child_of(pid):
    return int(Path(f"/proc/{pid}/task/{pid}/children").read_text())
