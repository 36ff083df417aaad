import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

PROJECT = Path(__file__).parents[2]


@pytest.fixture
def shipped(hook_kit):
    """The kit, with the shipped hook of that name."""

    def install(name):
        (path,) = PROJECT.glob(f"hooks/*-{name}")
        hook_kit.install(path)
        return hook_kit

    return install


@pytest.fixture
def by_hand(hook_kit):
    """Runs a shipped file on the kit's server without the agent, and with no library at hand."""

    def run(name, *arguments, reason="change", metadata=None, changes=(), **variables):
        env = {
            "COLLECTAGENT_ROOT": str(hook_kit.root),
            "PATH": f"{hook_kit.path('/.kit/bin')}:{os.defpath}",
            "PYTHONPATH": f"{os.environ['PYTHONPATH']}:{PROJECT}",
            **variables,
        }
        if reason:
            env["COLLECTAGENT_REASON"] = reason
            given = {"METADATA": metadata or {}, "PREVIOUS": {}, "CHANGES": changes, "OUTPUT": ""}
            for key, value in given.items():
                hook_kit.write(key, json.dumps(value))
                env[f"COLLECTAGENT_{key}"] = str(hook_kit.path(key))
        command = [sys.executable, "-S", PROJECT / name, *arguments]
        return subprocess.run(command, env=env, capture_output=True, text=True, check=False)

    return run
