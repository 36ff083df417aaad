"""The sandbox and the hook authors' test kit."""

from __future__ import annotations

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from collectagent.testing.kit import HookResult, Kit, Result, Signal

__all__ = ["HookResult", "Kit", "Result", "Signal"]


def __getattr__(name: str) -> Any:
    """The pytest plugin is in this package, and must not bring the whole agent with it."""
    if name not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(importlib.import_module(f"{__name__}.kit"), name)
