"""`collectagent sandbox FILE`: serve a file as Heat would, and show the signals that come back."""

from __future__ import annotations

import argparse
import contextlib
import json
import shlex
import signal
import sys
import tempfile
import threading
import time
from collections.abc import Iterator
from pathlib import Path
from typing import TextIO

from collectagent.errors import ConfigError, Exit
from collectagent.metadata.document import BLOCK, digest
from collectagent.system import installation
from collectagent.system.files import explain, make_directory
from collectagent.testing.sandbox import HANG_UP, CfnSandbox, Received, Reply
from collectagent.testing.sandbox.agent_settings import write_agent_settings
from collectagent.testing.sandbox.metadata_file import MetadataFile

_TICK = 0.2


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--rollback", action="store_true", help="even without a health check")
    parser.epilog = """\
It prints the agent's command to run in another terminal, follows edits to FILE, and shows each
signal. It uses the directories hooks.d, templates and health.d that are beside FILE. While a file
named cut-off is there too, it answers nobody: a hook can make that, to lose contact.

example:
  collectagent sandbox metadata.yaml"""
    parser.add_argument("file", metavar="FILE", type=Path, help="the metadata, in YAML or JSON")
    parser.add_argument(
        "--port", metavar="N", type=int, default=0, help="listen here (default: any free port)"
    )
    parser.add_argument(
        "--dir",
        metavar="DIR",
        type=Path,
        help="keep the agent's settings and state here (default: a temporary directory)",
    )


def run(arguments: argparse.Namespace) -> int:
    if arguments.config or arguments.state_dir:
        raise ConfigError(
            "--config and --state-dir do not go with sandbox, which makes its own: use --dir"
        )
    file = MetadataFile(arguments.file)
    beside_file = file.path.absolute().parent
    hooks_dir = Path(arguments.hooks_dir or beside_file / "hooks.d").absolute()
    with contextlib.ExitStack() as cleanup:
        stop_requests = cleanup.enter_context(_noting_stop_requests())
        sandbox = cleanup.enter_context(_listen(arguments.port))
        try:
            directory = cleanup.enter_context(_private_directory(arguments.dir))
            cfn, rollback = sandbox.block()["cfn"], arguments.rollback
            settings = write_agent_settings(directory, beside_file, cfn, rollback=rollback)
            make_directory(hooks_dir, 0o755)
        except OSError as error:
            raise ConfigError(f"cannot set up the sandbox: {explain(error)}") from None
        follower = _Follower(file, sandbox)
        sandbox.intercept = lambda request, connection: follower.before_answering()
        sandbox.on_signal = _show_signal
        command = [*_this_program(), "--config", settings, "--hooks-dir", hooks_dir, "--once"]
        _say(f"Serving {file.path} at {sandbox.url} until Ctrl-C. In another terminal, run:")
        _say(shlex.join(map(str, command)))
        _say("Leave out --once to have changes watched, or put status or rollback in its place.")
        while not stop_requests:
            time.sleep(_TICK)
            follower.catch_up()
    return Exit.OK


class _Follower:
    """Keeps the sandbox's metadata in step with the file."""

    def __init__(self, file: MetadataFile, sandbox: CfnSandbox) -> None:
        self._file = file
        self._sandbox = sandbox
        self._served = ""
        self._lock = threading.Lock()
        self._serve()

    def before_answering(self) -> Reply | None:
        self.catch_up()  # So that a poll just after a save sees it.
        return HANG_UP if self._file.path.with_name("cut-off").exists() else None

    def catch_up(self) -> None:
        with self._lock:
            try:
                if self._file.reload():
                    self._serve()
            except ConfigError as error:
                _say(f"{error}; still serving the last good version", sys.stderr)

    def _serve(self) -> None:
        """Other data comes with a new handle, as in a stack update, so that each is answered."""
        sandbox, document = self._sandbox, self._file.document
        if digest(document) != self._served:
            added = {BLOCK: sandbox.block(), "completion-handle": sandbox.new_handle()}
            sandbox.metadata, self._served = {**added, **document}, digest(document)


def _this_program() -> list[str]:
    """In full, because the other terminal may not have this one's PATH."""
    command = installation.own_command()
    return [str(command)] if command else [sys.executable, "-m", "collectagent"]


def _listen(port: int) -> CfnSandbox:
    if not 0 <= port <= 65535:
        raise ConfigError(f"--port must be from 0 to 65535, not {port}")
    try:
        return CfnSandbox(port=port)
    except OSError as error:
        problem = f"cannot listen on port {port}: {explain(error)}"
        raise ConfigError(f"{problem}; choose another --port") from None


@contextlib.contextmanager
def _private_directory(chosen: Path | None) -> Iterator[Path]:
    if chosen:
        make_directory(chosen.absolute())
        yield chosen.absolute()
    else:
        with tempfile.TemporaryDirectory(prefix="collectagent-sandbox-") as temporary:
            yield Path(temporary)


@contextlib.contextmanager
def _noting_stop_requests() -> Iterator[list[int]]:
    """Handlers only take a note, so that a second Ctrl-C cannot cut the clean-up short."""
    noted: list[int] = []
    previous = {
        number: signal.signal(number, lambda number, frame: noted.append(number))
        for number in (signal.SIGINT, signal.SIGTERM)
    }
    try:
        yield noted
    finally:
        for number, handler in previous.items():
            signal.signal(number, handler)


def _show_signal(received: Received) -> None:
    fields = {"id": received.id, "reason": received.reason, "data": received.data}
    shown = (f"{name}={json.dumps(value, ensure_ascii=False)}" for name, value in fields.items())
    _say(" ".join(("SUCCESS" if received.success else "FAILURE", *shown)))


def _say(line: str, stream: TextIO | None = None) -> None:
    stream = stream or sys.stdout
    printable = "".join(c if c.isprintable() else json.dumps(c)[1:-1] for c in line)
    encoding = stream.encoding or "utf-8"
    with contextlib.suppress(OSError):  # A reader that has gone must not cost the agent its reply.
        stream.write(printable.encode(encoding, "backslashreplace").decode(encoding) + "\n")
        stream.flush()
