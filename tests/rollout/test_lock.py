"""The lock's contract, on the stores that need no program installed."""

import pytest

from tests.rollout.contract import Contract, EtcdContract
from tests.rollout.memory import MemoryLock
from tests.rollout.released import MixedGroup


class TestInMemory(Contract):
    @pytest.fixture
    def connect(self):
        lock = MemoryLock()
        return lambda: lock


class TestOnTheStandInForEtcd(EtcdContract, MixedGroup):
    pass
