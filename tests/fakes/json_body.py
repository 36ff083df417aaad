"""When Heat's APIs take a request's body for JSON."""

from __future__ import annotations

import json
from typing import Any

from tests.fakes.messages import Request

MAX_BYTES = 1024 * 1024


def read_json_body(request: Request) -> Any:
    """None for a body that Heat overlooks; ValueError for one that it refuses."""
    if request.media_type not in ("", "application/json", "text/plain"):
        return None
    if not request.body.startswith(b"{"):
        return None
    if len(request.body) > MAX_BYTES:
        raise ValueError(f"JSON body size ({len(request.body)} bytes) exceeds {MAX_BYTES} bytes.")
    return parse_json(request.body)


def parse_json(body: bytes) -> Any:
    try:
        return json.loads(body)
    except RecursionError:
        raise ValueError("JSON body is nested too deeply.") from None
