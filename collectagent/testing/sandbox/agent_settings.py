"""The settings file that points an agent at a sandbox and keeps it off the real system."""

from __future__ import annotations

from pathlib import Path
from typing import Any

import yaml

from collectagent.errors import ConfigError
from collectagent.system.files import read_bounded, write_atomically

_HEADER = b"# Written by `collectagent sandbox`, which replaces it at each start.\n"


def write_agent_settings(directory: Path, templates_dir: Path, cfn: dict[str, Any]) -> Path:
    path = directory / "collectagent.yaml"
    if path.exists() and not (path.is_file() and read_bounded(path).startswith(_HEADER)):
        raise ConfigError(f"{path} is not the sandbox's to replace: choose another --dir")
    settings = {
        "collectors": ["cfn"],
        "instance_id": "sandbox-server",
        "state_dir": str(directory / "state"),
        "templates_dir": str(templates_dir),
        "render_root": str(directory / "root"),
        "heat_local": {"path": []},
        "no_proxy": ["127.0.0.1"],
        "polling_interval": 2,
        "cfn": cfn,
    }
    write_atomically(path, _HEADER + yaml.safe_dump(settings, sort_keys=False).encode())
    return path
