"""`collectagent render`: what the templates would change, as a diff."""

from __future__ import annotations

import argparse
import difflib
import re

from collectagent.agent.looking import Look
from collectagent.cli import display, options
from collectagent.cli.dry_run import previewing
from collectagent.core.records import TEMPLATES
from collectagent.errors import Exit
from collectagent.metadata.redaction import MASK, is_secret
from collectagent.steps.templates import is_named, render
from collectagent.system.files import read_bounded
from collectagent.system.log import secrets
from collectagent.templates import changeset, tree

_ASSIGNMENT = re.compile(r"""(.\s*(?:export\s+)?["']?([\w.-]+)["']?\s*[=:]\s*)\S.*""")
_COLOURS = {"+": "green", "-": "red"}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--metadata", metavar="FILE", help="JSON or YAML, in place of the stack's")
    parser.epilog = """\
It polls once and writes nothing.

examples:
  collectagent render | less
  collectagent render --metadata next.yaml"""


def run(arguments: argparse.Namespace) -> int:
    look = Look(previewing(options.loader(arguments), arguments.metadata))
    view = look.require_view()
    directory, settings = view.settings.templates_dir, view.settings
    if not directory or not tree.fingerprint(directory, required=is_named(settings)):
        display.say(f"there are no templates in {directory}")
        return Exit.OK
    _learn_earlier_secrets(look)
    rollback = look.decide()[2].line("rollback")
    if rollback and rollback.more["rejected"] == view.snapshot:
        display.say("warning: this data has been rejected, and is not in force", "yellow")
    rendered = render(view)
    stale = [(file, why) for file in rendered if (why := file.difference())]
    for file, why in stale:
        display.say(f"--- {file.target}")
        display.say(f"+++ {file.target} ({why})")
        old = read_bounded(file.target) if file.target.is_file() else b""
        before, after = (
            side.decode(errors="replace").splitlines() for side in (old, file.content or b"")
        )
        for line in list(difflib.unified_diff(before, after, lineterm=""))[2:]:
            display.say(_without_secret(line), _COLOURS.get(line[0], ""))
    if not stale:
        display.say("every rendered file is up to date")
    for warning in (warning for file in rendered for warning in file.warnings):
        display.say(f"warning: {warning}", "yellow")
    changeset.judge(rendered, timeout=settings.hook_timeout)
    return Exit.OK


def _learn_earlier_secrets(look: Look) -> None:
    """The files on disk hold those of the data from which they were rendered."""
    cursor, good = look.state.cursors.get(TEMPLATES), look.state.good
    names = [cursor.applied, *cursor.attempted] if cursor else []
    names += [good.data.snapshot] if good else []
    secrets.learn("earlier", [look.store.snapshots.get(name) for name in set(names) if name])


def _without_secret(line: str) -> str:
    """The file on disk may hold a password that no stored metadata knows any more."""
    found = _ASSIGNMENT.fullmatch(line)
    return found[1] + MASK if found and is_secret((found[2],), ()) else line
