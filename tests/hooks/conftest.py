from pathlib import Path

import pytest

SHIPPED = Path(__file__).parents[2] / "hooks"


@pytest.fixture
def shipped(hook_kit):
    """The kit, with the shipped hook of that name."""

    def install(name):
        (path,) = SHIPPED.glob(f"*-{name}")
        hook_kit.install(path)
        return hook_kit

    return install
