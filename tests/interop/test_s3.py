"""The lock on real MinIO."""

import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.interop import minio as real
from tests.rollout import conftest as shared
from tests.rollout.contract import ServerContract, failure, held_by
from tests.rollout.relay import Relay

minio, group, join = real.minio, shared.group, shared.join


@pytest.fixture
def connect(minio, join):
    def make(origin=minio.origin, **more):
        return join(**{**minio.settings, "s3": f"{origin}/locks", **more})

    return make


class TestOnMinio(ServerContract):
    @pytest.fixture
    def relay(self, minio):
        with Relay(minio.origin) as relay:
            yield relay


def test_of_racing_writers_exactly_one_wins(connect):
    start = threading.Barrier(4)

    def race(lock):
        seen = lock.read()
        start.wait()
        return lock.swap(seen, held_by("a")) is not None

    locks = [connect() for _ in range(start.parties)]
    with ThreadPoolExecutor(start.parties) as pool:
        assert [sum(pool.map(race, locks)) for _ in range(20)] == [1] * 20


def test_mistakes_are_named(connect, minio):
    assert "create the bucket" in str(failure(connect(s3=f"{minio.origin}/other").read))
    assert "rollout.access_key_id is valid" in str(failure(connect(secret_access_key="wrong").read))
