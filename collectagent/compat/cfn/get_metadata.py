"""cfn-get-metadata: print a resource's metadata, or one key of it."""

from __future__ import annotations

import json
import sys
from optparse import OptionParser, Values
from typing import Any

from collectagent.cloud.client import Cloud
from collectagent.cloud.http import outwaiting
from collectagent.cloud.reply import Refusal
from collectagent.cloud.route import Route
from collectagent.compat.cfn import heat_cache, keys, options
from collectagent.compat.cfn.connection import Connection
from collectagent.config.loader import read_boot_data
from collectagent.config.settings import Settings
from collectagent.errors import ConfigError, Unavailable
from collectagent.metadata.document import Document
from collectagent.sources.cfn import CfnSource, document_in


def main(argv: list[str]) -> int:
    parser = options.make_parser("cfn-get-metadata", "-s STACK -r RESOURCE [options]")
    add = parser.add_option
    add("-s", "--stack", help="the stack's name or ARN")
    add("-r", "--resource", help="the resource's logical id")
    add("-k", "--key", help=r"print only the value at this dotted key: a.b, a\.b or 'a.b'")
    add("-u", "--url", help="CloudFormation's endpoint")
    add("-v", "--verbose", action="store_true", help="log each request")
    given, _ = parser.parse_args(argv)
    return options.run(lambda: _show(parser, given), verbose=given.verbose)


def _show(parser: OptionParser, given: Values) -> int:
    connection, patience = Connection(), options.patience(parser, given)
    heat = connection.dialect == "heat"
    if not (given.stack and given.resource):
        problem = "You must specify both a stack name and logical resource id"
        if heat:
            parser.error(problem)
        raise ConfigError(problem)
    metadata = metadata_for(connection, given, patience)
    value = _select(metadata, given.key or "")
    if value is not None:
        bare = isinstance(value, str) and not heat
        text = value if bare else json.dumps(value, indent=None if heat else 4)
        sys.stdout.buffer.write(f"{text}\n".encode(errors="backslashreplace"))
    elif not heat and metadata is None:
        raise Unavailable(f"{given.resource} does not specify any metadata")
    elif not heat:
        raise Unavailable(f"{given.key} is not present in the metadata for {given.resource}")
    return 0


def is_stored(connection: Connection, given: Values) -> bool:
    """Heat has no instance identity, so without keys there is only what is on this server."""
    return connection.on_heat and not (given.credential_file or given.role or given.access_key)


def metadata_for(connection: Connection, given: Values, patience: float) -> Document | None:
    """Get the metadata of the resource that the flags name."""
    written = options.as_settings(given)
    if is_stored(connection, given):
        return _stored(connection.settings("the command line", {}), given.resource or "")
    return _fetch(connection.settings("the command line", written), given.resource, patience)


def _fetch(settings: Settings, resource: str, patience: float) -> Document | None:
    source = CfnSource(settings, Cloud(Route.of(settings)))

    def may_pass(error: BaseException) -> bool:
        # The agent outwaits Heat's refusals, as the resource may be yet to come. This does not.
        if source.is_heat and isinstance(error, Refusal):
            return error.status >= 500 or error.status == 429
        return isinstance(error, Unavailable) and not error.final

    return document_in(outwaiting(may_pass, patience)(source.describe, resource), resource)


def _stored(settings: Settings, resource: str) -> Document | None:
    cached = heat_cache.polled() if settings.cfn.dialect == "heat" else None
    cached = heat_cache.read(resource) if cached is None else cached
    return read_boot_data(settings.heat_local.path) if cached is None else cached


def _select(metadata: Document | None, key: str) -> Any:
    value = keys.value_at(metadata, keys.split_escaped(key))
    return (
        keys.value_at(metadata, keys.split_quoted(key)) if value is None and "'" in key else value
    )
