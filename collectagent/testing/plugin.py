"""The test kit's pytest fixture. Every pytest run loads this, so it imports the kit only on use."""

from __future__ import annotations

from collections.abc import Iterator
from typing import TYPE_CHECKING

import pytest

if TYPE_CHECKING:
    from collectagent.testing.kit import Kit


@pytest.fixture
def hook_kit() -> Iterator[Kit]:
    """A new server with no hooks: `install` yours, then `run` it on some metadata."""
    from collectagent.testing.kit import Kit

    with Kit() as kit:
        yield kit
