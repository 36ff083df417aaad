"""`collectagent resume`: end a pause."""

from __future__ import annotations

import argparse

from collectagent.cli import display, options
from collectagent.errors import Exit
from collectagent.state.store import PAUSE, Store


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.epilog = """\
The service takes up the work that it has held within a second or two.

example:
  collectagent resume && collectagent status --wait"""


def run(arguments: argparse.Namespace) -> int:
    store = Store(options.loader(arguments).local.state_dir)
    was_paused = store.orders.get(PAUSE)
    store.orders.remove(PAUSE)
    display.say("resumed" if was_paused else "it was not paused")
    return Exit.OK
