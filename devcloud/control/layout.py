"""Where everything is: directories, ports and URLs."""

import os
from pathlib import Path

SOURCE = Path(__file__).resolve().parents[1]
_CACHE = Path(os.environ.get("XDG_CACHE_HOME") or "~/.cache")
_HOME = Path(os.environ.get("DEVCLOUD_HOME") or _CACHE / "collectagent-devcloud")
HOME = _HOME.expanduser().absolute()
VENV = HOME / "venv"
STATE = HOME / "state"

# The catalog records the ports, so an existing cloud keeps those it was created with.
PORT_FILE = STATE / "port"
FIRST_PORT = int(
    PORT_FILE.read_text() if PORT_FILE.exists() else os.environ.get("DEVCLOUD_PORT") or 18000
)
_LISTENERS = "cfn heat keystone swift zaqar redis account container object"
PORTS = {name: port for port, name in enumerate(_LISTENERS.split(), FIRST_PORT)}
URLS = {name: f"http://127.0.0.1:{port}" for name, port in PORTS.items()}
SWIFT_STORES = ("account", "container", "object")
PASSWORD = "devcloud"

# Neither a proxy nor the caller's own OpenStack settings may reach the servers.
SERVER_ENV = {"PATH": os.defpath, "HOME": str(STATE), "LC_ALL": "C.UTF-8"}
