"""`collectagent sandbox FILE`: serve a file as a stack would, and show the signals that return."""

from __future__ import annotations

import argparse
import contextlib
import shlex
import sys
import tempfile
from pathlib import Path

import yaml

from collectagent.errors import ConfigError, Exit
from collectagent.system import installation
from collectagent.system.control import Control
from collectagent.system.files import explain, make_directory, read_bounded, write_atomically
from collectagent.testing.sandbox import Sandbox, say

_HEADER = b"# Written by `collectagent sandbox`, which replaces it at each start.\n"
_NO_REBOOT = "the sandbox reboots nothing: the test kit can follow a reboot"


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("file", metavar="FILE", type=Path, help="the metadata, in YAML or JSON")
    add("--rollback", action="store_true", help="even without a health check")
    add("--port", metavar="N", type=int, default=0, help="listen here (default: any free port)")
    add("--dir", metavar="DIR", type=Path, help="keep the agent's settings and state here")
    parser.epilog = """\
It prints the agent's command to run in another terminal, follows edits to FILE, and shows each
signal. It uses the directories hooks.d, templates and health.d that are beside FILE. While a file
named cut-off is there too, it answers nobody: a hook can make that, to lose contact.

example:
  collectagent sandbox metadata.yaml"""


def run(arguments: argparse.Namespace) -> int:
    if arguments.config or arguments.state_dir:
        raise ConfigError(
            "--config and --state-dir do not go with sandbox, which makes its own: use --dir"
        )
    hooks_dir = Path(arguments.hooks_dir or arguments.file.parent / "hooks.d").absolute()
    with contextlib.ExitStack() as cleanup:
        cleanup.enter_context((control := Control()).listening())
        sandbox = cleanup.enter_context(Sandbox(arguments.file, arguments.port))
        try:
            temporary = tempfile.TemporaryDirectory(prefix="collectagent-sandbox-")
            directory = Path(cleanup.enter_context(temporary))
            settings = _write_settings((arguments.dir or directory).absolute(), sandbox, arguments)
            make_directory(hooks_dir, 0o755)
        except OSError as error:
            raise ConfigError(f"cannot set up the sandbox: {explain(error)}") from None
        own = installation.own_command()  # The other terminal may not have this one's PATH.
        program = [own] if own else [sys.executable, "-m", "collectagent"]
        command = [*program, "--config", settings, "--hooks-dir", hooks_dir, "--once"]
        say(f"Serving {sandbox.file} at {sandbox.origin} until Ctrl-C. In another terminal, run:")
        say(shlex.join(map(str, command)))
        say("Leave out --once to have changes watched, or put status or rollback in its place.")
        while not (control.stopping or control.reload):  # SIGHUP: the terminal has gone.
            sandbox.handle_request()
    return Exit.OK


def _write_settings(directory: Path, sandbox: Sandbox, arguments: argparse.Namespace) -> Path:
    """They point an agent at the sandbox, and keep it off the real system."""
    path, authors = directory / "collectagent.yaml", sandbox.file.absolute().parent
    if path.exists() and not (path.is_file() and read_bounded(path).startswith(_HEADER)):
        raise ConfigError(f"{path} is not the sandbox's to replace: choose another --dir")
    make_directory(directory)
    make_directory(authors / "templates", 0o755)
    make_directory(authors / "health.d", 0o755)
    settings = {
        "collectors": ["request"],
        "request": {"metadata_url": sandbox.origin + sandbox.secret_path},
        "instance_id": "sandbox-server",
        "state_dir": str(directory / "state"),
        "templates_dir": str(authors / "templates"),
        "render_root": str(directory / "root"),
        "health": {"dir": str(authors / "health.d"), "within": 5, "watch_for": 30},
        **({"on_failure": "rollback"} if arguments.rollback else {}),
        "reboot_command": ["sh", "-c", f"echo '{_NO_REBOOT}'; exit 1"],
        "heat_local": {"path": []},
        "no_proxy": ["127.0.0.1"],
        "polling_interval": 2,
    }
    write_atomically(path, _HEADER + yaml.safe_dump(settings, sort_keys=False).encode())
    return path
