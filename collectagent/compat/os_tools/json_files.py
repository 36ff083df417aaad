"""The JSON files that the tools hand to each other. Not all of them hold an object."""

from __future__ import annotations

import json
from pathlib import Path
from typing import Any

from collectagent.errors import ConfigError, DocumentError
from collectagent.metadata.document import parse
from collectagent.system.files import explain, read_bounded


def read_value(path: Path) -> Any:
    try:
        data = read_bounded(path)
        try:
            return parse(data)
        except DocumentError as error:
            if "not an object" not in str(error):
                raise ConfigError(f"{path} {error}") from None
            return json.loads(data)
    except OSError as error:
        raise ConfigError(f"cannot read {explain(error)}") from None
