"""The servers' software: a venv from requirements.txt, and Redis from the system."""

import os
import shutil
import sys

from control.errors import Error
from control.layout import SOURCE, VENV
from control.processes import run

_PINS = SOURCE / "requirements.txt"
_INSTALLED = VENV / "requirements.txt"


def redis_server() -> str:
    if found := shutil.which("redis-server"):
        return found
    raise Error("Zaqar needs `redis-server` on the PATH: try `sudo apt-get install redis-server`")


def install_redis() -> None:
    if not shutil.which("redis-server") and os.geteuid() == 0 and shutil.which("apt-get"):
        print("installing redis-server with apt-get", file=sys.stderr)
        env = {**os.environ, "DEBIAN_FRONTEND": "noninteractive"}
        run("apt-get", "update", env=env)
        run("apt-get", "install", "--yes", "--no-install-recommends", "redis-server", env=env)
    redis_server()


def venv_is_current() -> bool:
    return _INSTALLED.exists() and _INSTALLED.read_text() == _PINS.read_text()


def install_venv() -> None:
    print(f"installing Keystone, Heat, Swift and Zaqar into {VENV}", file=sys.stderr)
    run(sys.executable, "-m", "venv", "--clear", VENV)
    run(VENV / "bin/python", "-m", "pip", "install", "--no-deps", "--no-compile", "-r", _PINS)
    shutil.copy(_PINS, _INSTALLED)
