import pytest

pytest.register_assert_rewrite(
    "tests.rollout.contract", "tests.rollout.group", "tests.rollout.released"
)
