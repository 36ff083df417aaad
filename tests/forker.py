"""The real command, forked from a process that has imported it already.

Nine tenths of a short run is Python starting, and the tests make thousands of runs.
"""

import atexit
import contextlib
import gc
import importlib
import json
import os
import pkgutil
import select
import signal
import socket
import subprocess
import sys
import tempfile
import threading
import traceback
from pathlib import Path

# Python reads these as it starts, so a process that needs other values cannot be forked.
_READ_AT_START = ("PYTHON", "LANG", "LC_", "TZ", "LD_")
_NOT_PRELOADED = ("collectagent.__main__", "collectagent.testing")
_LONGEST_ORDER = 128 * 1024


class Forker:
    """Its own process is started on the first use. Any number of commands may run at once."""

    def __init__(self):
        self.newest = None
        self._env = dict(os.environ)
        self._lock = threading.Lock()
        self._process = self._orders = None

    def can_run(self, words, env):
        # A daemon is known by its command line, and must be seen to let go of real pipes.
        is_daemon = "--daemon" in words or any(word.endswith("cfn-hup") for word in words)
        is_short = len(json.dumps([words, env])) < _LONGEST_ORDER // 2
        return is_short and not is_daemon and _at_start(env) == _at_start(self._env)

    def run(self, words, *, timeout, input="", **options):
        with _text_file() as stdin, _text_file() as stdout, _text_file() as stderr:
            stdin.write(input)
            stdin.seek(0)
            process = self.start(words, stdin=stdin, stdout=stdout, stderr=stderr, **options)
            try:
                status = process.wait(timeout)
            finally:
                process.kill()
            stdout.seek(0)
            stderr.seek(0)
            return subprocess.CompletedProcess(words, status, stdout.read(), stderr.read())

    def start(self, words, *, env, stdout, stderr, stdin=None, cwd=None, fault=()):
        """`fault` is the name of a function in tests/promises/faults.py, and its arguments."""
        order = {"words": words, "env": env, "cwd": os.path.abspath(cwd or "."), "fault": fault}
        ours, theirs = socket.socketpair(type=socket.SOCK_SEQPACKET)
        with theirs, open(os.devnull) as nothing:
            files = [file.fileno() for file in (theirs, stdin or nothing, stdout, stderr)]
            socket.send_fds(self._connected(), [json.dumps(order).encode()], files)
        self.newest = process = Forked(words, ours)
        return process

    def close(self):
        if self._process:
            self._orders.close()
            self._process.wait()

    def _connected(self):
        with self._lock:
            if not self._process:
                self._orders, theirs = socket.socketpair(type=socket.SOCK_SEQPACKET)
                with theirs:
                    self._process = subprocess.Popen(
                        [sys.executable, "-m", __name__],
                        cwd=Path(__file__).parents[1],
                        env=self._env,
                        stdin=theirs,
                        stdout=subprocess.DEVNULL,
                    )
        return self._orders


class Forked:
    """As much of `subprocess.Popen` as the tests use."""

    def __init__(self, words, news):
        self.args = words
        self.returncode = None
        self._news = news
        self._lock = threading.Lock()
        self.pid = int(news.recv(32))

    def poll(self):
        with self._lock:
            if self.returncode is None and _is_readable(self._news, 0):
                self.returncode = int(self._news.recv(32))
        return self.returncode

    def wait(self, timeout=None):
        _is_readable(self._news, timeout)  # Once the status has been read, it is at its end.
        if self.poll() is None:
            raise subprocess.TimeoutExpired(self.args, timeout)
        return self.returncode

    def send_signal(self, number):
        if self.poll() is None:
            with contextlib.suppress(ProcessLookupError):
                os.kill(self.pid, number)

    def terminate(self):
        self.send_signal(signal.SIGTERM)

    def kill(self):
        self.send_signal(signal.SIGKILL)

    def __del__(self):
        self._news.close()


def _text_file():
    return tempfile.TemporaryFile("w+", errors="replace")


def _is_readable(file, seconds):
    poller = select.poll()
    poller.register(file, select.POLLIN)
    return bool(poller.poll(None if seconds is None else seconds * 1000))


def _at_start(env):
    return {name: value for name, value in env.items() if name.startswith(_READ_AT_START)}


def _serve():
    package = importlib.import_module("collectagent")
    for module in pkgutil.walk_packages(package.__path__, "collectagent."):
        if not module.name.startswith(_NOT_PRELOADED):
            importlib.import_module(module.name)
    for name in ("tests.promises.faults", "encodings.idna", "netrc"):
        importlib.import_module(name)
    gc.freeze()  # A collection would touch, and so copy, every page.
    orders = socket.socket(fileno=os.dup(0))
    listeners = {}  # For each running command, where to write its exit status.
    signal.signal(signal.SIGCHLD, lambda *_: _report_exits(listeners))
    while True:
        order, files, _, _ = socket.recv_fds(orders, _LONGEST_ORDER, 4)
        if not order:
            os._exit(0)
        listener, *streams = files
        signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGCHLD])
        if not (child := os.fork()):
            _become_command(json.loads(order), streams)
        listeners[child] = listener
        os.write(listener, b"%d" % child)
        signal.pthread_sigmask(signal.SIG_UNBLOCK, [signal.SIGCHLD])
        for stream in streams:
            os.close(stream)


def _report_exits(listeners):
    while True:
        try:
            child, status = os.waitpid(-1, os.WNOHANG)
        except ChildProcessError:
            return
        if not child:
            return
        with contextlib.suppress(BrokenPipeError), open(listeners.pop(child), "wb") as listener:
            listener.write(b"%d" % os.waitstatus_to_exitcode(status))


def _become_command(order, streams):
    try:
        signal.signal(signal.SIGCHLD, signal.SIG_DFL)
        signal.pthread_sigmask(signal.SIG_UNBLOCK, [signal.SIGCHLD])
        for number, stream in enumerate(streams):
            os.dup2(stream, number)
        os.closerange(len(streams), 1024)
        os._exit(_run_command(**order))
    except BaseException:
        traceback.print_exc()
    finally:
        os._exit(70)


def _run_command(words, env, cwd, fault):
    os.chdir(cwd)
    os.environ.clear()
    os.environ.update(env)
    sys.argv = words
    if fault:
        getattr(sys.modules["tests.promises.faults"], fault[0])(*fault[1:])
    try:
        status = sys.modules["collectagent.cli.main"].main()
    except SystemExit as request:
        status = request.code
    # What Python does as it exits, but for freeing every object.
    for thread in threading.enumerate():
        if not thread.daemon and thread is not threading.current_thread():
            thread.join()
    atexit._run_exitfuncs()
    with contextlib.suppress(OSError):
        sys.stdout.flush()
    return int(status or 0)


if __name__ == "__main__":
    _serve()
