"""The section `commands`. A command's text is never logged, since it often holds a password."""

from __future__ import annotations

import os
from pathlib import Path

from collectagent.cfn_init.accounts import user_named
from collectagent.cfn_init.build import Build, Finished, place
from collectagent.cfn_init.model import Command, CommandLine, InitError
from collectagent.cfn_init.reading import Entry, read_command
from collectagent.errors import DocumentError
from collectagent.metadata.document import MAX_BYTES, parse
from collectagent.state import workspace
from collectagent.system import process
from collectagent.system.log import log
from collectagent.system.output import Output


class RebootDue(Exception):
    """A command has asked the agent for a reboot, after which the whole Init runs again."""


def apply(build: Build) -> None:
    for name, command in build.config.commands.items():
        with build.item("commands", name):
            if build.dry:
                build.change(
                    name, "run", "if its test passes" if command.test else "it has no test"
                )
            else:
                _command(build, name, _with_defaults(build, command))
                run = build.env.get(workspace.VARIABLE)
                if run and workspace.Workspace(Path(run)).wants_reboot():
                    raise RebootDue


def _command(build: Build, name: str, command: Command) -> None:
    if command.cwd and not (cwd := place(os.path.expanduser(command.cwd))).is_dir():
        if not build.heat:
            raise InitError(f"its cwd, {cwd}, is not a directory: make it in an earlier step")
        log.warning("command %s is skipped, because its cwd, %s, is not a directory", name, cwd)
        return
    if command.test and not _run(build, command, command.test, "its test", f"test of {name}").ok:
        log.info("command %s is skipped, because its test failed", name)
        return
    build.change(name, "run", "its test passed" if command.test else "it has no test")
    finished = _run(build, command, command.line, "the command", name)
    if finished.ok:
        log.info("Command %s succeeded", name)
    elif command.ignore_errors:
        log.info("command %s %s, which is ignored", name, finished.result.problem)
    else:
        raise finished.error()


def _with_defaults(build: Build, command: Command) -> Command:
    if not command.defaults:
        return command
    asking, output = process.Command(_argv(command.defaults)), Output(keep=MAX_BYTES)
    build.start(asking, "its defaults", output, Output()).require_success()
    try:
        defaults = parse(output.tail)
    except DocumentError as error:
        raise InitError(f"the output of its defaults {error}") from None
    return read_command(
        Entry({**defaults, **command.written, "defaults": None}, "with its defaults")
    )


def _run(build: Build, command: Command, line: CommandLine, name: str, label: str) -> Finished:
    user = user_named(command.user) if command.user else None
    if command.user and not user:
        raise InitError(f"there is no user {command.user} to run it as: add it under users")
    # An `env` replaces the environment. Only our own variables stay, a stand-in root among them.
    replaces = command.env is not None if build.heat else bool(command.env)
    inherited = ["HOME", *os.environ, *build.env] if replaces else []
    starting = process.Command(
        _argv(line),
        env=command.env or {},
        unset=[variable for variable in inherited if not variable.startswith("COLLECTAGENT_")],
        cwd=place(os.path.expanduser(command.cwd)) if command.cwd else None,
        user=user,
    )
    return build.start(starting, name, output := Output(label), output)


def _argv(line: CommandLine) -> list[str]:
    return ["/bin/sh", "-c", line] if isinstance(line, str) else line
