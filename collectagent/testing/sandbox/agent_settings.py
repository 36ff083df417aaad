"""The settings file that points an agent at a sandbox and keeps it off the real system."""

from __future__ import annotations

from pathlib import Path
from typing import Any

import yaml

from collectagent.errors import ConfigError
from collectagent.system.files import make_directory, read_bounded, write_atomically

_HEADER = b"# Written by `collectagent sandbox`, which replaces it at each start.\n"
_NO_REBOOT = "the sandbox reboots nothing: the test kit can follow a reboot"


def write_agent_settings(
    directory: Path, authors: Path, cfn: dict[str, Any], *, rollback: bool
) -> Path:
    """`authors` is the directory that holds the templates and the health checks."""
    path = directory / "collectagent.yaml"
    if path.exists() and not (path.is_file() and read_bounded(path).startswith(_HEADER)):
        raise ConfigError(f"{path} is not the sandbox's to replace: choose another --dir")
    templates_dir, health_dir = authors / "templates", authors / "health.d"
    make_directory(templates_dir, 0o755)
    make_directory(health_dir, 0o755)
    settings = {
        "collectors": ["cfn"],
        "instance_id": "sandbox-server",
        "state_dir": str(directory / "state"),
        "templates_dir": str(templates_dir),
        "render_root": str(directory / "root"),
        "health": {"dir": str(health_dir), "within": 5, "watch_for": 30},
        **({"on_failure": "rollback"} if rollback else {}),
        "reboot_command": ["sh", "-c", f"echo '{_NO_REBOOT}'; exit 1"],
        "heat_local": {"path": []},
        "no_proxy": ["127.0.0.1"],
        "polling_interval": 2,
        "cfn": cfn,
    }
    write_atomically(path, _HEADER + yaml.safe_dump(settings, sort_keys=False).encode())
    return path
