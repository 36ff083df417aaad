"""Other tests find the whole package imported already, and so cannot see what these do."""

import re
import subprocess
import sys
from pathlib import Path

import pytest

PROJECT = Path(__file__).parents[1]
EACH_COMMAND_ALONE = """
import importlib, pkgutil, sys
import collectagent
from collectagent.cli.main import COMMANDS, DROP_INS

modules = [f"cli.{name.replace('-', '_')}" for name in ("run", *COMMANDS)]
for module in [*modules, *DROP_INS.values()]:
    for name in [name for name in sys.modules if name.startswith("collectagent.")]:
        del sys.modules[name]
    importlib.import_module(f"collectagent.{module}")
for module in pkgutil.walk_packages(collectagent.__path__, "collectagent."):
    if module.name != "collectagent.__main__":
        importlib.import_module(module.name)
"""


def test_each_command_can_be_the_first_import_and_every_module_loads():
    subprocess.run([sys.executable, "-c", EACH_COMMAND_ALONE], check=True)


@pytest.mark.parametrize(
    ("command", "libraries"),
    [
        ("compat.cfn.init", {"pystache", "requests", "yaml"}),
        ("cli.get", {"pystache", "requests", "yaml"}),
        ("cli.run", {"daemon", "yaml"}),
    ],
)
def test_a_command_starts_without_the_libraries_that_it_may_never_need(command, libraries):
    script = f"import sys, collectagent.cli.main, collectagent.{command}; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", script], text=True).split()
    assert libraries & set(loaded) == set()


def test_shipped_files_import_only_the_hook_module():
    files = [*PROJECT.glob("hooks/[0-9]*"), *PROJECT.glob("health/[0-9]*")]
    imports = re.compile(r"^(?:from|import) collectagent.*", re.M)
    found = {line for file in files for line in imports.findall(file.read_text())}
    assert found == {"from collectagent import hook"}
