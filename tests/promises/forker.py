"""The real command, forked from a process that has imported it already, and given a fault.

An enumeration runs the agent hundreds of times, and most of a short run is Python starting.
"""

import contextlib
import importlib
import json
import os
import select
import signal
import subprocess
import sys
import traceback
from pathlib import Path

from tests.harness import COMMAND, PATIENCE, Server
from tests.promises import faults

_PRELOADED = (
    *("cli.main", "cli.run", "cli.status", "config.yaml_file"),
    *("templates.mustache", "sources.cfn", "sources.request"),
)


class Forker:
    """Runs one command at a time."""

    def __init__(self):
        self._process = subprocess.Popen(
            [sys.executable, "-B", "-m", __name__],
            cwd=Path(__file__).parents[2],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            bufsize=0,
        )
        self._child = None

    def start(self, **order):
        self._process.stdin.write(json.dumps(order).encode() + b"\n")
        self._child = self._reply()

    def wait(self):
        status, self._child = self._reply(), None
        return status

    def end_child(self):
        if self._child:
            with contextlib.suppress(ProcessLookupError):
                os.kill(self._child, signal.SIGKILL)
            self.wait()

    def close(self):
        self.end_child()
        self._process.communicate()

    def _reply(self):
        assert select.select([self._process.stdout], [], [], PATIENCE)[0], "the agent is stuck"
        return int(self._process.stdout.readline())


class ForkingServer(Server):
    """`run` and `once` take a `fault`: the name of a function in faults.py, and its arguments."""

    def __init__(self, root, forker):
        super().__init__(root)
        self._forker = forker
        self._log = self.root / "forked-log"

    def run(self, *arguments, expect=0, fault=(), **options):
        if options:
            return super().run(*arguments, expect=expect, **options)
        self.launch(*arguments, fault=fault)
        status = self.wait()
        stdout, stderr = self._log.with_suffix(".out").read_text(), self.log()
        assert "Traceback" not in stderr, stderr
        assert expect in (None, status), f"{status}\n{stdout}{stderr}"
        return subprocess.CompletedProcess(arguments, status, stdout, stderr)

    def launch(self, *arguments, fault=()):
        """In the background, until the test ends."""
        self._log.write_text("")
        words = list(map(str, arguments))
        self._forker.start(words=words, env=self.env, log=str(self._log), fault=fault)

    def wait(self):
        return self._forker.wait()

    def log(self):
        return self._log.read_text(errors="replace")

    def close(self):
        self._forker.end_child()
        super().close()


def _serve():
    for name in _PRELOADED:
        importlib.import_module(f"collectagent.{name}")
    for line in sys.stdin:
        if not (child := os.fork()):
            try:
                os._exit(_become_agent(**json.loads(line)))
            finally:
                traceback.print_exc()
                os._exit(70)
        print(child, flush=True)
        print(os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]), flush=True)


def _become_agent(words, env, log, fault):
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    os.dup2(os.open(f"{log}.out", os.O_WRONLY | os.O_CREAT | os.O_TRUNC), 1)
    os.dup2(os.open(log, os.O_WRONLY | os.O_APPEND), 2)
    os.environ.clear()
    os.environ.update(env)
    sys.argv = [COMMAND, *words]
    if fault:
        getattr(faults, fault[0])(*fault[1:])
    return int(importlib.import_module("collectagent.cli.main").main())


if __name__ == "__main__":
    _serve()
