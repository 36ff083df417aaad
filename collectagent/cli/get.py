"""`collectagent get [PATH]`. Scripts call it in loops, so it imports little."""

from __future__ import annotations

import argparse
import json
import os
import sys
from pathlib import Path

from collectagent.agent import identity
from collectagent.config import values
from collectagent.config.settings_file import state_settings
from collectagent.errors import AgentError, ConfigError, DocumentError, Exit, Unavailable
from collectagent.metadata import paths
from collectagent.metadata.document import Document, parse
from collectagent.state.store import Store


class Missing(AgentError):
    exit_code = Exit.HOOK_FAILED


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("path", nargs="?", metavar="PATH", help="default: all of the metadata")
    parser.add_argument("--default", metavar="TEXT", help="print this if the path is missing")
    parser.add_argument("--json", action="store_true", help="print a string as JSON too")
    parser.epilog = """\
examples:
  collectagent get rabbit.password
  collectagent get 'hosts.*.ip'
  collectagent get '"db.example.com".port' --default 3306

exit status: 0 found, 1 missing, 3 there is no metadata yet"""


def run(arguments: argparse.Namespace) -> int:
    pattern = () if arguments.path is None else paths.parse(arguments.path)
    try:
        value = paths.lookup(_metadata(arguments), pattern)
    except KeyError:
        if arguments.default is None:
            raise Missing(f"the metadata has no {arguments.path}") from None
        sys.stdout.buffer.write(os.fsencode(arguments.default) + b"\n")
        return Exit.OK
    bare = isinstance(value, str) and not arguments.json
    text = value if bare else json.dumps(value, indent=None if pattern else 2, ensure_ascii=False)
    sys.stdout.buffer.write(text.encode(errors="backslashreplace") + b"\n")
    return Exit.OK


def _metadata(arguments: argparse.Namespace) -> Document:
    """A hook reads its own copy. A daemon that it started has the variable, but not the file."""
    copy = os.environ.get("COLLECTAGENT_METADATA")
    if copy and os.path.exists(copy):
        try:
            return parse(Path(copy).read_bytes(), envelope=3)
        except DocumentError as error:
            raise ConfigError(f"COLLECTAGENT_METADATA names {copy}, which {error}") from None
    if "" in (arguments.config, arguments.state_dir):
        raise ConfigError("--config or --state-dir is empty: is a variable unset?")
    file, state_dir = (
        path and values.file_path(path) for path in (arguments.config, arguments.state_dir)
    )
    settings = state_settings(file, state_dir)
    store = Store(settings.state_dir, writable=False)
    if not file and os.path.exists(agents_file := store.load().options.get("config", "")):
        settings = state_settings(Path(agents_file), store.directory)  # It may give the id.
    if (document := identity.metadata(store, settings)) is None:
        raise Unavailable("there is no metadata yet: `collectagent status` says why")
    return document
