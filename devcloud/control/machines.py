"""Machines for a stack's servers, in Nova's place. The files in nova/ are what they run."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path
from typing import Any, NoReturn

from control.api import wait_for
from control.errors import Error
from control.layout import PORTS, SOURCE, STATE
from control.processes import log_of, running_pid, spawn, stop

SERVER = "OS::Nova::Server"
STAND_IN = {
    "environment": {"resource_registry": {SERVER: "server.yaml"}},
    "files": {"server.yaml": (SOURCE / "nova/server.yaml").read_text()},
}
_SEEDS = STATE / "machines"  # A directory for each stack, and in that for each of its machines.
_PATH = "/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"


def running(stack: str = "*") -> dict[str, str]:
    """By its name, the URL that leads to each machine's port 80."""
    ports = {port.parent.name: port.read_text() for port in sorted(_SEEDS.glob(f"{stack}/*/port"))}
    return {n: f"http://127.0.0.1:{port}" for n, port in ports.items() if running_pid(_process(n))}


def boot(stack: str, name: str, metadata: Any, user_data: str) -> None:
    if os.geteuid() != 0:
        raise Error("only root can boot a stack's servers")
    if running_pid(_process(name)):
        raise Error(f"another stack has a server called {name}")
    seed = _SEEDS / stack / name
    shutil.rmtree(seed, ignore_errors=True)
    seed.mkdir(parents=True)
    (seed / "cfn-init-data").write_text(json.dumps(metadata))
    (seed / "user-data").write_text(user_data)
    spawn(_process(name), [sys.executable, SOURCE / "nova/machine.py", name, seed, *PORTS.values()])
    wait_for(f"{name} to boot (see {log_of(_process(name))})", lambda: _has_booted(name), 30)


def check(stack: str) -> None:
    """Heat would wait until its timeout for a server whose user data has failed."""
    for name in running(stack):
        if _file(name, "run/user-data-failed").exists():
            last_words = _file(name, "var/log/syslog").read_text().splitlines()[-3:]
            raise Error("\n".join([f"the user data of {name} has failed:", *last_words]))


def enter(name: str, command: list[str]) -> NoReturn:
    if not _has_booted(name):
        raise Error(f"there is no machine {name}; those running are: {', '.join(running()) or '-'}")
    spaces = ["--mount", "--net", "--uts", "--pid", "--root", "--wd"]
    words = ["nsenter", "--target", _first_process(name), *spaces, *(command or ["bash"])]
    env = {"PATH": _PATH, "HOME": "/root", "LANG": "C.UTF-8", "TERM": os.environ.get("TERM", "")}
    os.execvpe(words[0], words, env)


def destroy(stack: str = "*") -> None:
    stop([_process(name) for name in running(stack)])
    for seeds in _SEEDS.glob(stack):
        shutil.rmtree(seeds)


def _process(name: str) -> str:
    return f"machine-{name}"


def _first_process(name: str) -> str:
    """Below the machine's process there is unshare, and below that the machine."""
    pid = str(running_pid(_process(name)))
    for _ in range(2):
        found = subprocess.run(["pgrep", "-P", pid], capture_output=True, text=True, check=False)
        pid = found.stdout.strip() or "none"
    return pid


def _file(name: str, path: str) -> Path:
    return Path("/proc", _first_process(name), "root", path)


def _has_booted(name: str) -> bool:
    return _file(name, "run/manager/systemd/private").exists()
