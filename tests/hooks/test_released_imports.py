"""What hooks could import from the first release still takes the same arguments.

released_names.txt lists it. `=` marks an argument with a default.
"""

import functools
import importlib
import inspect
import re
from pathlib import Path

LINES = Path(__file__).with_name("released_names.txt").read_text().splitlines()
RELEASED = [re.fullmatch(r"(.*):([\w.]+)(?:\((.*)\))?", line).groups() for line in LINES]


def test_each_name_takes_its_arguments_by_position_and_by_name():
    for module, name, arguments in RELEASED:
        start = importlib.import_module(f"collectagent.{module}")
        found = functools.reduce(getattr, name.split("."), start)
        if arguments is not None:
            signature = inspect.signature(found)
            positional = re.findall(r"\w+", arguments.partition("*")[0])
            assert list(signature.parameters)[: len(positional)] == positional, name
            every = re.findall(r"\w+", arguments)
            signature.bind(*positional, **dict.fromkeys(every[len(positional) :]))
            signature.bind(**dict.fromkeys(re.findall(r"(\w+)(?:,|$)", arguments)))


def test_they_work_under_a_python_with_no_library(hook_kit, by_hand):
    modules = sorted({module for module, _, _ in RELEASED} - {"signals.handles"})  # It never did.
    script = "".join(f"import collectagent.{module}\n" for module in modules)
    hook_kit.write(
        "/old-hook",
        f"""{script}
import importlib.util
from collectagent import hook
from collectagent.errors import ConfigError
from collectagent.metadata.paths import split_list
from collectagent.system.files import write_atomically

assert not importlib.util.find_spec("yaml")
try:
    hook.current().changed("a..b")
except ConfigError:
    write_atomically(hook.path("/done"), split_list("a, b")[1].encode(), 0o640, (-1, -1))
""",
    )
    assert by_hand(hook_kit.path("/old-hook")).stderr == ""
    assert hook_kit.read("/done") == "b"


def test_shipped_files_import_only_the_hook_module():
    project = Path(__file__).parents[2]
    files = [*project.glob("hooks/[0-9]*"), *project.glob("health/[0-9]*")]
    imports = re.compile(r"^(?:from|import) collectagent.*", re.M)
    found = {line for file in files for line in imports.findall(file.read_text())}
    assert found == {"from collectagent import hook"}
