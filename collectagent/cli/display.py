"""Text for a person's terminal."""

from __future__ import annotations

import shutil
import sys
import textwrap
import time
from collections.abc import Sequence

from collectagent.system.log import mask, one_line, paint


def say(text: str = "", colour: str = "") -> None:
    line = one_line(mask(text)).encode(sys.stdout.encoding, "backslashreplace")
    shown = line.decode(sys.stdout.encoding)
    print(paint(shown, colour, sys.stdout) if colour else shown)


def table(rows: Sequence[Sequence[str]], colours: Sequence[str] = ()) -> None:
    """The last column is free text. On a terminal, a long one goes on lines of its own."""
    widths = [min(max(map(len, column)), 40) for column in zip(*rows)]
    columns = shutil.get_terminal_size().columns if sys.stdout.isatty() else sys.maxsize
    for (*cells, text), colour in zip(rows, colours or [""] * len(rows)):
        start = "  ".join(cell.ljust(width) for cell, width in zip(cells, widths) if width)
        text = mask(text)
        if len(start) + 2 + len(text) <= columns:
            say(f"{start}  {text}".rstrip(), colour)
            continue
        say(start.rstrip(), colour)
        for line in textwrap.wrap(text, max(columns - 4, 20), break_on_hyphens=False):
            say(f"    {line}", colour)


def ago(moment: float) -> str:
    if not moment:
        return ""
    seconds = max(0, time.time() - moment)
    for size, unit in ((86400, "d"), (3600, "h"), (60, "min")):
        if seconds >= 2 * size:
            return f"{seconds // size:.0f} {unit} ago"
    return f"{seconds:.0f} s ago"


def local_time(moment: float) -> str:
    return time.strftime("%Y-%m-%d %H:%M:%S", time.localtime(moment))


def iso_time(moment: float) -> str | None:
    return time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime(moment)) if moment else None
