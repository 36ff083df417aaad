import contextlib
import uuid

import pytest

from collectagent.config.settings import Rollout, defaults
from collectagent.rollout.stores import open_lock
from tests.cloud.guest import forget_this_machines_network
from tests.fakes.etcd import Etcd
from tests.rollout.relay import Relay


@pytest.fixture
def etcd():
    with Etcd() as etcd:
        yield etcd


@pytest.fixture
def group():
    return uuid.uuid4().hex


@pytest.fixture
def join(group, monkeypatch):
    """Makes a member's lock, from etcd's URLs and any other settings."""
    forget_this_machines_network(monkeypatch)
    with contextlib.ExitStack() as stack:

        def make(*urls, **settings):
            rollout = Rollout(etcd=urls, **{"group": group, "timeout": 30, **settings})
            return stack.enter_context(contextlib.closing(open_lock(defaults(), rollout, None)))

        yield make


@pytest.fixture
def relay(etcd):
    with Relay(etcd.url) as relay:
        yield relay
