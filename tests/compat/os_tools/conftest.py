import json
import os
from pathlib import Path
from typing import NamedTuple

import pytest

from collectagent.system.log import log
from tests.compat.os_tools.old_server import OldServer


class Outcome(NamedTuple):
    status: int
    stdout: str
    stderr: str


class Disk:
    """A server's files, by the paths that they have on it."""

    def __init__(self, root: Path):
        self.root = root

    def __call__(self, name: str) -> Path:
        return self.root / name.lstrip("/")

    def write(self, name, content, mode=0o644) -> str:
        path = self(name)
        path.parent.mkdir(0o755, parents=True, exist_ok=True)
        path.write_bytes((content if isinstance(content, str) else json.dumps(content)).encode())
        path.chmod(mode)
        return str(path)


@pytest.fixture
def disk(tmp_path, monkeypatch):
    for name in [name for name in os.environ if name.startswith(("OS_", "RUN_PARTS"))]:
        monkeypatch.delenv(name)
    disk = Disk(tmp_path / "server")
    disk("/root").mkdir(0o755, parents=True)
    monkeypatch.setenv("COLLECTAGENT_ROOT", str(disk.root))
    monkeypatch.setenv("HOME", str(disk("/root")))
    monkeypatch.chdir(disk("/root"))
    return disk


@pytest.fixture
def call(disk, capfd, monkeypatch):
    """Calls a tool's `main` in this process, which is quick enough for tables of cases."""
    for name in ("handlers", "propagate", "level"):
        monkeypatch.setattr(log, name, getattr(log, name))

    def run(main, *argv):
        return Outcome(main([str(argument) for argument in argv]), *capfd.readouterr())

    return run


@pytest.fixture
def old(bare_server, sandbox):
    """Polls the sandbox over CFN, and records each run of its command."""
    old = OldServer(bare_server)
    old.configure(sandbox.block())
    return old
