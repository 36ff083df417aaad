"""`collectagent pause`: hold every step, across restarts and reboots."""

from __future__ import annotations

import argparse
import time

from collectagent.cli import display, options
from collectagent.core.records import Pause
from collectagent.core.words import when
from collectagent.errors import Exit
from collectagent.state.store import PAUSE, Store


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--for", dest="length", metavar="DURATION", help="default: until `resume`")
    parser.add_argument("--reason", metavar="TEXT", default="", help="for `status` to show")
    parser.epilog = """\
A step that is running goes on to its end. Polls and stored signals go on too.

example:
  collectagent pause --for 2h --reason 'moving the database'"""


def run(arguments: argparse.Namespace) -> int:
    now, length = time.time(), options.duration("--for", arguments.length)
    if length == 0:
        raise options.UsageError("--for must be more than 0: leave it out to pause until `resume`")
    pause = Pause(arguments.reason[:1000], length and now + length, now)
    store = Store(options.loader(arguments).local.state_dir)
    store.prepare()
    store.load()  # Refuses a newer format.
    store.orders.put(PAUSE, pause)
    until = when(pause.until) if pause.until else "`collectagent resume`"
    display.say(f"paused until {until}")
    return Exit.OK
