"""The flags and the ending that the tools have in common.

They use optparse as AWS's do, because argparse refuses a value that starts with a dash.
"""

from __future__ import annotations

import sys
from collections.abc import Callable
from optparse import OptionParser, Values
from typing import Any

from collectagent.config import values
from collectagent.errors import AgentError, ConfigError
from collectagent.state.workspace import Workspace
from collectagent.system import log

IN_ACTION = "COLLECTAGENT_HUP_HOOK"  # In the environment of cfn-hup's actions.
_PATIENCE = "2m"


def make_parser(name: str, usage: str) -> OptionParser:
    parser = OptionParser(f"%prog {usage}", prog=name)
    add = parser.add_option
    add("--region", help="by default that of the stack's ARN, else us-east-1")
    add("-f", "--credential-file", help="a file with AWSAccessKeyId= and AWSSecretKey= lines")
    add("--role", help="the name of this instance's IAM role")
    add("--access-key", help="an access key's id")
    add("--secret-key", help="its secret")
    add("--http-proxy", help="[scheme://][user:password@]host:port")
    add("--https-proxy", help="the same, for https")
    add("--timeout", help=f"how long to keep trying (default: {_PATIENCE})")
    return parser


def proxies(options: Values) -> dict[str, Any]:
    """In an action of cfn-hup's or in a hook, they are by default those of whoever runs it."""
    space = Workspace.enclosing()
    inherited = space.context["settings"] if space else {}
    return {
        "http_proxy": options.http_proxy or inherited.get("http_proxy"),
        "https_proxy": options.https_proxy or inherited.get("https_proxy"),
        "no_proxy": inherited.get("no_proxy"),
    }


def as_settings(options: Values) -> dict[str, Any]:
    written = {
        "cfn.stack_name": options.stack,
        "cfn.metadata_url": options.url,
        "cfn.region": options.region,
        **proxies(options),
    }
    if options.credential_file:
        return {**written, "cfn.credential_file": options.credential_file}
    if options.role:
        return {**written, "cfn.role": options.role}
    if bool(options.access_key) != bool(options.secret_key):
        raise ConfigError("--access-key and --secret-key go together: give both")
    keys = {"cfn.access_key_id": options.access_key, "cfn.secret_access_key": options.secret_key}
    return {**written, **keys}


def patience(parser: OptionParser, options: Values) -> float:
    try:
        return values.interval(_PATIENCE if options.timeout is None else options.timeout)
    except ConfigError as error:
        parser.error(f"--timeout: {error}")


def run(work: Callable[[], int], *, verbose: bool = False) -> int:
    """The real tools exit 1 for every error but a bad flag."""
    log.set_up(verbose)
    try:
        return work()
    except AgentError as error:
        complain(f"Error: {error}")
        return 1


def complain(text: str) -> None:
    print(log.one_line(log.mask(text)), file=sys.stderr)
