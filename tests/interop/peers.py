"""The tools that collectagent replaces, and a guest in which they cannot touch this machine."""

from __future__ import annotations

import fcntl
import functools
import os
import shlex
import shutil
import stat
import subprocess
import sys
import tempfile
from pathlib import Path

from tests.forker import Forker
from tests.interop.installing import CACHE, unguarded

TOOLS = ("os-collect-config", "os-refresh-config", "os-apply-config")
REQUIREMENTS = (*(f"{tool}==14.1.0" for tool in TOOLS), "oslo.config==10.8.1", "pystache==0.6.8")
HEAT_AGENTS = "13.0.0"  # Only its source archive holds the scripts.
PROJECT = Path(__file__).resolve().parents[2]

_REAL_MODULES = (
    "os_collect_config.collect",
    "os_refresh_config.os_refresh_config",
    "os_apply_config.apply_config",
)
_ENV = {"HOME": "/var/work", "LC_ALL": "C", "PYTHONPATH": str(PROJECT / "tests/guard")}
_COVERED = ("/var", "/usr/libexec", "/etc")
_FROM_HOST = ("passwd", "group", "hosts", "nsswitch.conf", "ld.so.cache", "os-release")


@functools.cache
def installed() -> Path:
    """The real tools' bin directory. Any number of processes may ask at once."""
    CACHE.mkdir(parents=True, exist_ok=True)
    stamp, wanted = CACHE / "installed", " ".join([*REQUIREMENTS, HEAT_AGENTS])
    with (CACHE / "lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not stamp.exists() or stamp.read_text() != wanted:
            _install()
            stamp.write_text(wanted)
    return CACHE / "venv/bin"


def heat_agents() -> Path:
    """The source tree of heat-agents."""
    installed()
    return CACHE / f"heat_agents-{HEAT_AGENTS}"


def _install():
    pip = [CACHE / "venv/bin/pip", "-q", "--disable-pip-version-check"]
    source = ["--no-deps", "--no-binary", "heat-agents", f"heat-agents=={HEAT_AGENTS}"]
    for command in (
        ["python3", "-m", "venv", "--clear", "venv"],
        [*pip, "install", *REQUIREMENTS],
        [*pip, "download", *source],
        ["tar", "--no-same-owner", "-xf", f"heat_agents-{HEAT_AGENTS}.tar.gz"],
    ):
        unguarded(*command, cwd=CACHE)


@functools.cache
def _forker(tools):
    """It ends with this process."""
    if tools == "real":
        return Forker(installed() / "python", _ENV, _REAL_MODULES)
    return Forker(env=_ENV)


class Guest:
    """A directory that its commands see as /etc, /var and /usr/libexec, in a mount namespace.

    So the real tools and ours both run with their default paths. The network is this machine's:
    always name the collectors.
    """

    def __init__(self, root: Path, tools: str):
        self.root = root
        for name in ("var/lib", "var/log", "var/run", "var/work", "usr/libexec", "etc", "bin"):
            (root / name).mkdir(0o755, parents=True, exist_ok=True)
        for name in filter(os.path.exists, (f"/etc/{name}" for name in _FROM_HOST)):
            shutil.copy(name, root / "etc")
        # The real ec2 collector would probe this machine's disks for a config drive.
        self.write("/bin/blkid", "#!/bin/sh\n", 0o755)
        (root / "bin/collectagent").symlink_to(Path(sys.executable).with_name("collectagent"))
        self.use(tools)

    def use(self, tools: str):
        """Swap the packages: "real" or "ours"."""
        self._tools = tools
        for name in (*TOOLS, "dib-run-parts"):
            link = self.root / "bin" / name
            link.unlink(missing_ok=True)
            if tools == "real":
                link.symlink_to(installed() / name)
            elif name in TOOLS:
                link.symlink_to("collectagent")

    def path(self, name: str) -> Path:
        return self.root / name.lstrip("/")

    def write(self, name: str, content: str | bytes, mode: int = 0o644):
        path = self.path(name)
        path.parent.mkdir(0o755, parents=True, exist_ok=True)
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        path.chmod(mode)

    def files(self, directory: str) -> dict[str, tuple[bytes, str, int, int]]:
        """Content, mode, owner and group of each file under a directory."""
        top = self.path(directory)
        found = {path: path.lstat() for path in sorted(top.rglob("*")) if not path.is_dir()}
        return {
            str(path.relative_to(top)): (
                path.read_bytes() if os.access(path, os.R_OK) else b"",
                stat.filemode(status.st_mode),
                status.st_uid,
                status.st_gid,
            )
            for path, status in found.items()
        }

    def run(self, *argv: str, env=None, stdin=b"") -> subprocess.CompletedProcess:
        if argv[0] in TOOLS:
            script = self.root / "bin" / argv[0]
            return self.run_script(self._tools, script, *argv[1:], env=env, stdin=stdin)
        command, env = self._command(argv), self._environment(env)
        return subprocess.run(command, env=env, input=stdin, capture_output=True, timeout=120)

    def run_script(self, tools: str, *argv, env=None, stdin=b"") -> subprocess.CompletedProcess:
        """A Python script, forked from a process with the libraries of those tools. Takes root."""
        return _forker(tools).run(
            list(map(str, argv)),
            env=self._environment(env),
            cwd="/var/work",
            binds=self._binds(),
            input=stdin,
            timeout=120,
        )

    def start(self, *argv: str, env=None) -> subprocess.Popen:
        """Its pid is the command's own. What it prints is added to `printed`."""
        with (self.root / "printed").open("ab") as printed:
            streams = {"stdin": subprocess.DEVNULL, "stdout": printed, "stderr": printed}
            return subprocess.Popen(self._command(argv), env=self._environment(env), **streams)

    def _environment(self, extra):
        return {**_ENV, "PATH": f"{self.root}/bin:/usr/bin:/bin", **(extra or {})}

    def _binds(self):
        needed = (PROJECT, CACHE, Path(sys.prefix), Path(sys.base_prefix), self.root)
        kept = [str(p) for p in needed if any(p.is_relative_to(c) for c in _COVERED)]
        binds = []
        for name in filter(os.path.isdir, ["/etc/alternatives", *kept]):
            self.path(name).mkdir(parents=True, exist_ok=True)
            binds.append((name, str(self.path(name))))
        return binds + [(str(self.path(name)), name) for name in _COVERED]

    def _command(self, argv):
        steps = [["mount", "-n", "--rbind", *pair] for pair in self._binds()]
        script = " && ".join([*map(shlex.join, steps), "umask 022", "cd /var/work", 'exec "$@"'])
        as_root = [] if os.geteuid() == 0 else ["--map-root-user"]
        return ["unshare", *as_root, "--mount", "sh", "-c", script, "guest", *argv]


def on_both(scenario):
    """What `scenario(guest)` returns with the real tools, and then with ours, on fresh guests."""
    results = []
    for tools in ("real", "ours"):
        with tempfile.TemporaryDirectory() as root:
            results.append(scenario(Guest(Path(root), tools)))
    return results


def seeded(examples):
    """The same examples on every run. Shrinking would take minutes."""
    from hypothesis import HealthCheck, Phase, settings

    return settings(
        max_examples=examples,
        derandomize=True,
        deadline=None,
        database=None,
        phases=[Phase.generate],
        suppress_health_check=list(HealthCheck),
    )
