"""cfn-init: its flags, its inputs and its ending."""

from __future__ import annotations

import contextlib
import importlib
import json
import math
import os
import sys
from optparse import OptionParser, Values
from pathlib import Path

from collectagent.cfn_init import INIT_KEY, InitError, apply, memory, warnings_for
from collectagent.compat.cfn import heat_cache, init_handover, logs, options
from collectagent.compat.cfn.connection import Connection
from collectagent.config import values
from collectagent.config.settings import Settings
from collectagent.errors import AgentError, ConfigError, DocumentError
from collectagent.metadata.document import MAX_BYTES, Document, parse
from collectagent.system.control import Control
from collectagent.system.files import explain, make_directory, read_bounded, write_atomically
from collectagent.system.host import system_path
from collectagent.system.log import log, one_line

_USAGE = "-s STACK -r RESOURCE [options]\n       %prog FILE|- [options]"
_SHARED_WITH_SIGNAL = (
    *("region", "credential_file", "role", "access_key", "secret_key"),
    *("http_proxy", "https_proxy", "timeout"),
)


def main(argv: list[str]) -> int:
    parser = options.make_parser("cfn-init", _USAGE)
    add = parser.add_option
    add("-s", "--stack", help="the stack's name or ARN")
    add("-r", "--resource", help="the logical id of the resource that has the metadata")
    add("-c", "--configsets", help="the config sets to run, with commas (default: default)")
    add("-u", "--url", help="CloudFormation's endpoint")
    add("-v", "--verbose", action="store_true", help="log more")
    add("-t", "--strict", action="store_true", help="has no effect: a bad package always fails")
    add("--dry-run", action="store_true", help="say what would change and why, and change nothing")
    add("--command-timeout", metavar="DURATION", help="for each program (default: no limit)")
    add("--signal", metavar="TARGET", help="send the outcome to this handle's URL or this resource")
    given, inputs = parser.parse_args(argv)
    given.patience, given.limit = options.patience(parser, given), _limit(parser, given)
    if given.signal and _is_resource(given.signal) and not given.stack:
        parser.error("--signal needs a handle's URL or, beside --stack, a resource's logical id")
    return options.run(lambda: _run(given, inputs))


def _limit(parser: OptionParser, given: Values) -> float:
    try:
        return values.interval(given.command_timeout) if given.command_timeout else math.inf
    except ConfigError as error:
        parser.error(f"--command-timeout: {error}")


def _run(given: Values, inputs: list[str]) -> int:
    connection, problem = Connection(), ""
    to_files = logs.of_init(heat=connection.dialect == "heat", verbose=given.verbose)
    with contextlib.nullcontext() if given.dry_run else to_files:
        try:
            _init(connection, given, inputs)
        except AgentError as error:
            problem = str(error)
            start = "Error occurred during build" if isinstance(error, InitError) else "Error"
            options.complain(f"{start}: {problem}")
            if not given.dry_run:
                log.error("%s: %s", start, problem)
                log.error("BUILD FAILED!".center(60, "-"))
    undelivered = given.signal and not given.dry_run and _signal(given, problem)
    return 1 if problem or undelivered else 0


def _init(connection: Connection, given: Values, inputs: list[str]) -> None:
    heat, settings = connection.dialect == "heat", _settings(connection, given)
    named = (name.strip() for name in (given.configsets or "").split(","))
    sets = list(filter(None, named)) or ["default"]
    if inputs:
        metadata = _read_input(given, inputs)
    elif given.dry_run or not (agent := init_handover.agent_for(given.stack, given.resource)):
        metadata = _from_stack(connection, given)
    elif options.IN_ACTION in os.environ:
        init_handover.converge(agent, sets)
        return
    else:
        metadata = init_handover.version_under_way() or _from_stack(connection, given)
    for warning in warnings_for(metadata):
        log.warning("%s", warning)
    if not given.dry_run:
        _keep(metadata, given, as_heat=connection.on_heat and not inputs, as_aws=not heat)
    init = metadata.get(INIT_KEY)
    if heat and not (isinstance(init, dict) and {"config", "configSets"} & init.keys()):
        raise ConfigError(f"the metadata has no {INIT_KEY} with a config or configSets")
    if init is None:
        where = inputs[0] if inputs else f"metadata for {given.resource or 'this server'}"
        options.complain(f"Could not find '{INIT_KEY}' key in {where}.")
        return
    with (control := Control()).listening():
        if not given.dry_run:
            log.info("Starting build".center(60, "-"))
        actions = apply(metadata, sets, settings, control=control, dry=given.dry_run)
    if given.dry_run:
        text = "".join(f"{one_line(str(action))}\n" for action in actions)
        sys.stdout.buffer.write((text or "nothing would change\n").encode())
    else:
        log.info("Build complete".center(60, "-"))


def _settings(connection: Connection, given: Values) -> Settings:
    """As with the real tool, the proxy flags are not for downloads."""
    settings = connection.settings("the command line", {"cfn.region": given.region})
    # Whoever stops this command has already given it what time they could.
    return settings._replace(hook_timeout=given.limit, stop_grace=0)


def _read_input(given: Values, inputs: list[str]) -> Document:
    if len(inputs) > 1 or given.stack or given.resource:
        raise ConfigError("You cannot specify more than one input source for metadata")
    [name] = inputs
    try:
        data = sys.stdin.buffer.read(MAX_BYTES + 1) if name == "-" else read_bounded(Path(name))
        return parse(data)
    except OSError as error:
        raise ConfigError(f"cannot read {explain(error)}") from None
    except DocumentError as error:
        where = "standard input" if name == "-" else name
        raise ConfigError(f"{where} {error}: it must hold a resource's metadata") from None


def _from_stack(connection: Connection, given: Values) -> Document:
    # Importing the HTTP libraries takes longer than applying a file does.
    from collectagent.compat.cfn import get_metadata

    stored = get_metadata.is_stored(connection, given)
    if not (stored or (given.stack and given.resource)):
        raise ConfigError("You must specify a stack name and logical resource id, or a file")
    if stored and connection.dialect != "heat" and heat_cache.polled() is not None:
        raise ConfigError(
            "without keys, an action of cfn-hup would apply old metadata: "
            "give --credential-file, or set cfn.dialect to heat"
        )
    if not (metadata := get_metadata.metadata_for(connection, given, given.patience)):
        raise ConfigError(f"{given.resource or 'this server'} does not specify any metadata")
    return metadata


def _keep(metadata: Document, given: Values, *, as_heat: bool, as_aws: bool) -> None:
    """Scripts read these copies."""
    try:
        if as_heat:
            heat_cache.write(given.resource or "", metadata)
        if as_aws:
            _save(system_path(memory.DIRECTORY) / "data/metadata.json", metadata)
    except OSError as error:
        raise ConfigError(f"cannot write {explain(error)}") from None


def _save(path: Path, metadata: Document) -> None:
    data = json.dumps(metadata, indent=4).encode()
    if not (path.is_file() and read_bounded(path) == data):
        make_directory(path.parent.parent)
        make_directory(path.parent)
        write_atomically(path, data)


def _is_resource(target: str) -> bool:
    """Anything else is a handle: a URL, plain or in base64."""
    return "://" not in target and not target.startswith("aHR0c")


def _signal(given: Values, problem: str) -> int:
    """Signal as cfn-signal would, but with the reason, and whether or not the script goes on."""
    names = [*_SHARED_WITH_SIGNAL]
    words = [f"--exit-code={int(bool(problem))}"]
    if _is_resource(given.signal):
        names, words = [*names, "stack", "url"], [*words, f"--resource={given.signal}"]
    else:
        words += [f"--reason={problem}"] * bool(problem) + [given.signal]
    words += (f"--{n.replace('_', '-')}={v}" for n in names if (v := getattr(given, n)))
    # As in cli/main.py, a command's module is imported only when it runs.
    return int(importlib.import_module("collectagent.compat.cfn.signal").main(words))
