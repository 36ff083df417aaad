"""Installing real tools in a cache, on the system's Python: some need a newer one than ours."""

import fcntl
import os
import subprocess
from pathlib import Path

CACHE = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "collectagent-peers"


def unguarded(*words, cwd=None):
    """The output of a command that runs without the loopback guard, since pip needs its index."""
    env = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}
    done = subprocess.run(words, cwd=cwd, env=env, capture_output=True, text=True, check=False)
    assert done.returncode == 0, f"{words} failed:\n{done.stdout}{done.stderr}"
    return done.stdout


def install_once(home, *commands):
    CACHE.mkdir(parents=True, exist_ok=True)
    with (CACHE / f"{home.name}.lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        for command in () if (home / "installed").exists() else commands:
            unguarded(*command)
        (home / "installed").touch()


def in_venv(requirement, *pip_options):
    """The bin directory of a virtual environment of its own."""
    home = CACHE / requirement.replace("==", "-")
    venv = ["python3", "-m", "venv", "--clear", home]
    install_once(home, venv, [home / "bin/pip", "install", "-q", *pip_options, requirement])
    return home / "bin"
