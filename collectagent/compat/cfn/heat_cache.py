"""The metadata that heat-cfntools last fetched. It is read, and never written."""

from __future__ import annotations

import contextlib

from collectagent.config.loader import read_document
from collectagent.errors import ConfigError
from collectagent.metadata.document import Document
from collectagent.system.host import system_path


def read(resource: str) -> Document | None:
    own = [] if "/" in resource else [f"last_metadata_{resource}"]
    for name in [*own, "last_metadata"]:
        with contextlib.suppress(ConfigError):
            return read_document(system_path("/var/cache/heat-cfntools") / name)
    return None
