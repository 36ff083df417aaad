"""`collectagent` without a command: the service, `--once` and `--daemon`."""

from __future__ import annotations

import argparse

from collectagent.agent.cycle import Agent, Mode
from collectagent.agent.looking import as_last_run, peek
from collectagent.agent.run import converge, serve
from collectagent.cli import options
from collectagent.cli.dry_run import dry_run, previewing
from collectagent.cli.options import UsageError
from collectagent.config import values
from collectagent.errors import ConfigError
from collectagent.signals.outbox import parse_for_completion
from collectagent.system.control import Control


def run(arguments: argparse.Namespace) -> int:
    _check_usage(arguments)
    timeout, handle = options.timeout(arguments, 600), options.handle(arguments)
    if arguments.once:
        mode = Mode(once=True, force=arguments.force, dry=arguments.dry_run, handle=_handle(handle))
    else:
        mode = Mode(after_cloud_init=True)
    loader = options.loader(arguments)
    if mode.once:  # As `status` does, or it would report on other hooks than the last agent's.
        loader = as_last_run(loader, peek(loader))
    agent = Agent(previewing(loader, arguments.metadata), Control(), mode)
    agent.setup.hooks(agent.settings)  # A mistyped directory is refused before anything waits.
    if mode.dry:
        return dry_run(agent, is_given=bool(arguments.metadata))
    if mode.once:
        options.refuse_inside_hook("--once")
        return converge(agent, timeout)
    if not arguments.daemon:
        return serve(agent)
    from collectagent.agent.detach import detach  # Its libraries take 0.7 MiB.

    agent.store.prepare()
    log_file = values.file_path(arguments.log_file or str(agent.store.directory / "log"))
    return detach(lambda: serve(agent), values.file_path(arguments.pidfile), log_file)


def _check_usage(arguments: argparse.Namespace) -> None:
    needs = dict.fromkeys(("timeout", "force", "dry_run", "handle", "handle_file"), "once")
    needs |= {"pidfile": "daemon", "log_file": "daemon", "daemon": "pidfile", "metadata": "dry_run"}
    if arguments.once and arguments.daemon:
        raise UsageError("--once and --daemon exclude each other: choose one")
    for option, needed in needs.items():
        if getattr(arguments, option) not in (None, False) and not getattr(arguments, needed):
            raise UsageError(f"--{option} needs --{needed}".replace("_", "-"))


def _handle(given: str | None) -> str | None:
    try:
        if given is not None and not parse_for_completion(given):
            raise ConfigError("it is empty: Heat gives curl_cli only with TOKEN_SIGNAL")
    except ConfigError as error:
        raise UsageError(f"--handle: {error}") from None
    return given
