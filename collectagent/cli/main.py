"""The command line. A command's module is imported only when it runs."""

from __future__ import annotations

import argparse
import atexit
import difflib
import gc
import importlib
import os
import signal
import sys
from collections.abc import Sequence
from types import ModuleType

from collectagent import __version__
from collectagent.cli.parser import Parser, UsageError, shown
from collectagent.errors import AgentError, Exit
from collectagent.system import log

COMMANDS = {
    "status": "say whether this server has converged, and if not, why",
    "get": "print the metadata, or one value of it",
    "history": "list what changed when, and what ran for it",
    "diff": "show the values of a change",
    "logs": "show what steps printed in their last runs",
    "check": "validate settings, hooks and templates, and try each source",
    "render": "preview the templates as a diff",
    "signal": "send SUCCESS or FAILURE by hand",
    "pause": "hold every step, for a while or until resumed",
    "resume": "end a pause",
    "rerun": "run one hook or deployment again",
    "rollback": "reject the version in force, and go back to the one before",
    "reboot": "inside a hook or a script: reboot, and then run it again",
    "rollout": "show who holds the group's slots, or free one",
    "sandbox": "serve a file as a stack would, on loopback",
    "install-service": "put the systemd units, the settings and the directories in place",
    "restart-service": "restart the service as soon as no step is running, as after an upgrade",
    "heat-config-notify": "send a software deployment's result",
}
# These keep their originals' command lines, and also answer to those names through symlinks.
DROP_INS = {
    "os-collect-config": "compat.os_tools.collect",
    "os-refresh-config": "compat.os_tools.refresh",
    "os-apply-config": "compat.os_tools.apply",
    "cfn-init": "compat.cfn.init",
    "cfn-hup": "compat.cfn.hup",
    "cfn-signal": "compat.cfn.signal",
    "cfn-get-metadata": "compat.cfn.get_metadata",
}
_OTHER_NAMES = {"os-config-applier": "compat.os_tools.apply", "systemctl": "cli.systemctl"}
_FOR_A_RUN = ("handle", "handle_file", "dry_run", "metadata", "timeout", "pidfile", "log_file")
_WITH_STATE = ("os-collect-config", "cfn-hup")
_EXAMPLES = """\
examples:
  collectagent                                  poll for ever, in the foreground
  collectagent --once --timeout 20m             converge, signal, and exit
  collectagent --once --handle "$curl_cli"      the same, for a handle from a boot script
  collectagent --once --dry-run                 say what would happen, and why
  collectagent status                           why is the stack still waiting?
  collectagent get rabbit.password

exit status: 0 applied and signalled, 1 a hook failed, 2 usage or configuration,
  3 metadata unavailable, 4 a signal is undelivered, 5 work is not ready, paused or waiting its turn
"""


def main(argv: Sequence[str] | None = None) -> int:
    name = os.path.basename(sys.argv[0]) if argv is None else ""
    words = list(sys.argv[1:] if argv is None else argv)
    if argv is None:
        _collect_garbage_seldom()
    try:
        if name in DROP_INS or name in _OTHER_NAMES:
            status = _run_drop_in(name, words, {})
        else:
            status = _dispatch([name, *words] if name in COMMANDS else words)
        if sys.stdout:
            sys.stdout.flush()
    except BrokenPipeError:  # As with `| head`.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 128 + signal.SIGPIPE
    except AgentError as error:
        return _fail(str(error), error.exit_code)
    except OSError as error:
        return _fail(f"{error.filename or 'input or output'}: {error.strerror}", Exit.USAGE)
    except KeyboardInterrupt:
        return 128 + signal.SIGINT
    return status


def _collect_garbage_seldom() -> None:
    """Metadata may be a million objects without one cycle, and each full collection visits all."""
    gc.set_threshold(2000, 10, 100)
    atexit.register(gc.freeze)


def _load(name: str) -> ModuleType:
    """What the imports make lives for ever, so the garbage collector need never visit it."""
    gc.disable()
    try:
        return importlib.import_module(f"collectagent.{name}")
    finally:
        gc.freeze()
        gc.enable()


def _dispatch(words: list[str]) -> int:
    arguments = _parser().parse_args(words)
    command, rest = arguments.command, words[len(words) - len(arguments.rest) :]
    if command and (arguments.once or arguments.daemon or arguments.force):
        raise UsageError(f"--once, --daemon and --force do not go with {command}")
    if command in DROP_INS:
        return _drop_in(command, rest, arguments)
    if command and command not in COMMANDS:
        raise UsageError(_unknown(command))
    module = _load(f"cli.{(command or 'run').replace('-', '_')}")
    if command:
        parser = Parser(f"collectagent {command}", COMMANDS[command])
        module.add_arguments(parser)
        parser.refuse_others(arguments, _FOR_A_RUN)
        parser.parse_args(rest, arguments)
    log.set_up(arguments.verbose)
    return int(module.run(arguments))


def _drop_in(command: str, words: list[str], arguments: argparse.Namespace) -> int:
    if (
        arguments.config
        or arguments.hooks_dir
        or (arguments.state_dir and command not in _WITH_STATE)
    ):
        raise UsageError(f"{command} keeps its own options, which go after its name")
    given = {"state_dir": os.path.abspath(arguments.state_dir)} if arguments.state_dir else {}
    return _run_drop_in(command, words, given)


def _run_drop_in(name: str, words: list[str], given: dict[str, str]) -> int:
    module = _load((DROP_INS | _OTHER_NAMES)[name])
    if name == "cfn-hup" and words[:1] in (["status"], ["history"], ["diff"]):
        state_dir = given.get("state_dir") or str(module.default_state_dir())
        return _dispatch(["--state-dir", state_dir, *words])
    return int(module.main(words, **given))


def _parser() -> argparse.ArgumentParser:
    listing = "".join(f"  {name:20}{purpose}\n" for name, purpose in COMMANDS.items())
    parser = Parser(
        "collectagent",
        "Polls Heat or CloudFormation metadata, runs hooks on real changes, and signals the stack."
        f"\n\ncommands (each has its own --help):\n{listing}"
        f"\ndrop-in replacements:\n  {', '.join(DROP_INS)}",
    )
    parser.usage = "collectagent [OPTIONS] [COMMAND ...]"
    parser.epilog = _EXAMPLES
    add = parser.add_argument
    add("--version", action="version", version=f"collectagent {__version__}")
    add("--once", action="store_true", help="converge, then exit")
    add("--timeout", metavar="DURATION", help="how long --once may wait (default: 10m)")
    add("--force", action="store_true", help="run every hook, changed or not")
    add("--dry-run", action="store_true", help="say what would happen, and change nothing")
    add("--metadata", metavar="FILE", help="for --dry-run: JSON or YAML, in place of the stack's")
    add(
        "--handle",
        metavar="URL_OR_CURL",
        help="signal this handle too (default: $COLLECTAGENT_HANDLE)",
    )
    add("--handle-file", metavar="FILE", help="the same from a file, or - for standard input")
    add("--daemon", action="store_true", help="detach, where there is no systemd")
    add("--pidfile", metavar="FILE", help="where --daemon writes its process id")
    add("--log-file", metavar="FILE", help="where --daemon logs (default: in the state directory)")
    add("command", nargs="?", help=argparse.SUPPRESS)
    add("rest", nargs=argparse.REMAINDER, help=argparse.SUPPRESS)
    return parser


def _unknown(command: str) -> str:
    close = difflib.get_close_matches(command, [*COMMANDS, *DROP_INS, "--once"], n=1)
    hint = f"did you mean {close[0]}?" if close else "see collectagent --help"
    return f"there is no command {shown(command)}: {hint}"


def _fail(message: str, status: int) -> int:
    log.last_words(f"collectagent: {message}")
    return status
