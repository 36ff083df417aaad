"""The code of earlier releases, taken from the history."""

import subprocess
import sys
from pathlib import Path

_COMMAND = f"""#!{sys.executable}
import sys
from collectagent.cli import main
assert main.__file__.startswith(sys.path[0])
sys.exit(main.main())
"""


def extracted(commit, directory):
    """The directory, with that commit's package in it, and a `command` that runs it."""
    directory.mkdir(exist_ok=True)
    archive = ["git", "-C", Path(__file__).parents[1], "archive", commit, "collectagent"]
    subprocess.run(["tar", "-xC", directory], input=subprocess.check_output(archive), check=True)
    (directory / "command").write_text(_COMMAND)
    (directory / "command").chmod(0o755)
    return directory
