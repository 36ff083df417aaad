"""Finding and reading the settings file."""

from __future__ import annotations

from pathlib import Path
from typing import Any

from collectagent.config.layers import from_person, normal_name
from collectagent.config.settings import Settings, defaults
from collectagent.errors import ConfigError
from collectagent.system.files import explain
from collectagent.system.host import system_path
from collectagent.system.trust import require_trusted

DEFAULT_FILE = "/etc/collectagent/collectagent.yaml"


def read(file: Path | None) -> tuple[Path, dict[str, Any]]:
    """The file's path, and what is written in it. Only the default file may be missing."""
    path = file or system_path(DEFAULT_FILE)
    try:
        if not file and not path.exists():
            return path, {}
        from collectagent.config.yaml_text import read_map  # PyYAML takes a MiB.

        require_trusted(path)
        return path, read_map(path)
    except OSError as error:
        raise ConfigError(f"cannot read the settings file {explain(error)}") from None


def state_settings(file: Path | None, state_dir: Path | None = None) -> Settings:
    """The defaults, but for `state_dir` and `instance_id`: enough to read the stored metadata.

    Unlike the Loader, this imports no source, and no mistake in another setting stops it.
    """
    path, written = read(file)
    needed = {k: v for k, v in written.items() if normal_name(k) in ("state_dir", "instance_id")}
    found = from_person(str(path), needed, path.parent).values
    return defaults()._replace(**{**found, **({"state_dir": state_dir} if state_dir else {})})
