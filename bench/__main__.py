"""Measures collectagent, and exits 1 if it misses a target."""

import argparse
import importlib
import os
import platform
import re
import sys
from pathlib import Path

PAGE = Path(__file__).resolve().parents[1] / "docs/performance.md"
PARTS = (
    "targets",
    "cost",
    "first_boot",
    "reaction",
    "scale",
    "size",
    "soak",
    "cfn_init",
    "fleet",
    "rollout",
    "chain",
)


def main():
    parser = argparse.ArgumentParser(prog="python -m bench", description=__doc__)
    parser.add_argument("parts", nargs="*", metavar="NAME", help=f"of {', '.join(PARTS)}")
    parser.add_argument("--write", action="store_true", help=f"put the figures in {PAGE.name}")
    options = parser.parse_args()
    if unknown := set(options.parts) - set(PARTS):
        parser.error(f"there is no part {min(unknown)}: choose from {', '.join(PARTS)}")
    print(machine())
    missed = []
    for name in options.parts or PARTS:
        part = importlib.import_module(f"bench.{name}")
        print(f"## {name}: {part.__doc__.splitlines()[0]}\n", flush=True)
        table = part.run()
        text = f"{table}\nThe load average was {os.getloadavg()[1]:.1f}.\n"
        print(text, flush=True)
        missed += table.missed
        if options.write:
            write(name, text)
            write("machine", machine())
            for file_name, text in table.charts.items():
                PAGE.with_name(file_name).write_text(text)
    print("".join(f"missed: {name}\n" for name in missed) or "every target is met\n", end="")
    return bool(missed)


def machine():
    model = re.search(r"^model name\s*: (.*)", Path("/proc/cpuinfo").read_text(), re.MULTILINE)
    cores = f"{len(os.sched_getaffinity(0))} cores ({model[1] if model else platform.machine()})"
    memory = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE") / 1024**3
    python = platform.python_version()
    return f"Measured on {cores} with {memory:.0f} GiB, Linux and Python {python}.\n"


def write(name, text):
    """Replace what stands between the page's two markers of that name, if it has them."""
    start, end = f"<!-- bench {name} -->\n", f"<!-- end {name} -->\n"
    before, found, rest = PAGE.read_text().partition(start)
    if found:
        PAGE.write_text(f"{before}{start}\n{text}\n{end}{rest.split(end)[1]}")


sys.exit(main())
