"""Python commands, forked from a process that has imported their code already.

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
import threading
import traceback
from pathlib import Path
from tempfile import TemporaryFile

from tests.interop import bind_mounts

# Python reads these as it starts, so a process that needs other values cannot be forked.
_READ_AT_START = ("PYTHON", "LANG", "LC_", "TZ", "LD_")
_NOT_PRELOADED = ("collectagent.__main__", "collectagent.testing")
_LONGEST_ORDER = 128 * 1024
_NOT_STARTED = 125


class Forker:
    """Its own process is started on the first use. Any number of commands may run at once.

    It imports collectagent, or else only the libraries that the modules `libraries_of` import:
    those modules themselves may look at the machine as they load.
    """

    def __init__(self, python=sys.executable, env=os.environ, libraries_of=()):
        self.newest = None
        self._command = [python, "-m", __name__, *libraries_of]
        self._env = dict(env)
        self._lock = threading.Lock()
        self._process = self._orders = None

    def can_run(self, words, env):
        # A daemon is known by its command line, and must be seen to let go of real pipes.
        is_daemon = "--daemon" in words or any(word.endswith("cfn-hup") for word in words)
        is_short = len(json.dumps([words, env])) < _LONGEST_ORDER // 2
        return is_short and not is_daemon and _at_start(env) == _at_start(self._env)

    def run(self, words, *, timeout, input=b"", **options):
        """Return the status, and the output as bytes."""
        with TemporaryFile() as stdin, TemporaryFile() as stdout, TemporaryFile() as stderr:
            stdin.write(input)
            stdin.seek(0)
            process = self.start(words, stdin=stdin, stdout=stdout, stderr=stderr, **options)
            try:
                status = process.wait(timeout)
            finally:
                process.kill()
            stdout.seek(0)
            stderr.seek(0)
            assert status != _NOT_STARTED, stderr.read()
            return subprocess.CompletedProcess(words, status, stdout.read(), stderr.read())

    def start(self, words, *, env, stdout, stderr, stdin=None, cwd=".", fault=(), binds=()):
        """The first word is the path of a Python script.

        `fault` is the name of a function in tests/promises/faults.py, and its arguments.
        `binds` are pairs of a source and a target, to mount in a namespace of the command's own.
        """
        order = {"words": words, "env": env, "cwd": os.path.abspath(cwd)}
        order |= {"fault": fault, "binds": binds}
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
                        self._command,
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


def _is_readable(file, seconds):
    poller = select.poll()
    poller.register(file, select.POLLIN)
    return bool(poller.poll(None if seconds is None else seconds * 1000))


def _at_start(env):
    return {name: value for name, value in env.items() if name.startswith(_READ_AT_START)}


def _import_collectagent():
    package = importlib.import_module("collectagent")
    for module in pkgutil.walk_packages(package.__path__, "collectagent."):
        if not module.name.startswith(_NOT_PRELOADED):
            with contextlib.suppress(Exception):  # It is for the tests that need it to fail.
                importlib.import_module(module.name)
    for name in ("encodings.idna", "http.client", "netrc"):
        importlib.import_module(name)


def _import_libraries_of(modules):
    for name in modules:
        importlib.import_module(name)
    packages = {name.partition(".")[0] for name in modules}
    for name in list(sys.modules):
        if name.partition(".")[0] in packages:
            del sys.modules[name]


def _serve():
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
        os._exit(_NOT_STARTED)


def _run_command(words, env, cwd, fault, binds):
    script = compile(Path(words[0]).read_bytes(), words[0], "exec")
    if binds:
        bind_mounts.enter(binds)
    os.chdir(cwd)
    os.environ.clear()
    os.environ.update(env)
    sys.argv, status = words, 0
    if fault:
        getattr(importlib.import_module("tests.promises.faults"), fault[0])(*fault[1:])
    try:
        exec(script, {"__name__": "__main__"})
    except SystemExit as request:
        status = request.code or 0
    except Exception:
        traceback.print_exc()
        status = 1
    # What Python does as it exits, but for freeing every object.
    for thread in threading.enumerate():
        if not thread.daemon and thread is not threading.current_thread():
            thread.join()
    atexit._run_exitfuncs()
    with contextlib.suppress(OSError):
        sys.stdout.flush()
    return int(status)


if __name__ == "__main__":
    if sys.argv[1:]:
        _import_libraries_of(sys.argv[1:])
    else:
        _import_collectagent()
    _serve()
