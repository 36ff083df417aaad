"""Finding and reading the settings file."""

from __future__ import annotations

from pathlib import Path
from typing import Any

from collectagent.config import values
from collectagent.config.settings import Settings, defaults
from collectagent.config.yaml_file import read_map
from collectagent.errors import ConfigError
from collectagent.system.files import explain
from collectagent.system.host import system_path
from collectagent.system.trust import require_trusted

DEFAULT_FILE = "/etc/collectagent/collectagent.yaml"


def read(file: Path | None) -> tuple[Path, dict[str, Any]]:
    """Its path, and what is written in it. Only the default file may be missing."""
    path = file or system_path(DEFAULT_FILE)
    try:
        if not file and not path.exists():
            return path, {}
        require_trusted(path)
        return path, read_map(path)
    except OSError as error:
        raise ConfigError(f"cannot read the settings file {explain(error)}") from None


def state_settings(file: Path | None, state_dir: Path | None = None) -> Settings:
    """The defaults, but for `state_dir` and `instance_id`: enough to read the stored metadata.

    Unlike the Loader, this imports no source, and no mistake in another setting stops it.
    """
    path, written = read(file)
    given = {normal_name(name): value for name, value in written.items()}
    try:
        if not state_dir and (place := values.text(given.get("state_dir") or "")):
            state_dir = values.file_path(place, path.parent)
        instance_id = values.text(given.get("instance_id") or "")
    except ConfigError as error:
        raise ConfigError(f"{path}: each of state_dir and instance_id {error}") from None
    usual = defaults()
    return usual._replace(state_dir=state_dir or usual.state_dir, instance_id=instance_id)


def normal_name(written: str) -> str:
    return written.strip().lower().replace("-", "_")
