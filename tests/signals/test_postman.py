"""Emptying the outbox: what is tried when, and what is stored of it."""

import math

import pytest

from collectagent.config.settings import defaults
from collectagent.core.records import Signal
from collectagent.signals import postman
from collectagent.signals.courier import Courier
from collectagent.signals.postman import Postman
from collectagent.state.store import Store
from collectagent.system.control import Control
from tests.fakes.messages import Reply


@pytest.fixture
def outbox(tmp_path):
    """With a method for one poll's delivery."""
    store = Store(tmp_path)
    carrier = Postman(store, Control(), Courier)

    def deliver(held=()):
        carrier.new_round()
        carrier.deliver(defaults(), held, math.inf)

    store.outbox.deliver = deliver
    yield store.outbox
    carrier.close()


def post(outbox, signal):
    outbox.put(signal.key, signal)
    return signal.key


def letter(sandbox, **fields):
    return Signal(sandbox.new_handle(), "key", "label", "me", True)._replace(**fields)


def test_a_delivery_does_not_overwrite_a_newer_signal(outbox, sandbox, tmp_path):
    older = letter(sandbox, reason="older")
    newer = older._replace(success=False, reason="newer")
    key = post(outbox, older)
    sandbox.on_signal = lambda _: post(Store(tmp_path).outbox, newer)
    sandbox.intercept = lambda request, _: Reply(503) if b"newer" in request.body else None
    outbox.deliver()
    assert (outbox.get(key).reason, outbox.get(key).status) == ("newer", "pending")


def test_what_is_withheld_is_not_sent(outbox, sandbox):
    key = post(outbox, letter(sandbox))
    outbox.deliver(held=[key])
    assert sandbox.requests == []
    outbox.deliver()
    assert outbox.get(key).status == "sent"


def test_one_handles_500_keeps_no_other_on_its_host_waiting(outbox, sandbox):
    gone, sound = letter(sandbox, reason="gone", at=1), letter(sandbox, id="other", at=2)
    keys = [post(outbox, gone), post(outbox, sound)]
    sandbox.intercept = lambda request, _: Reply(500) if b"gone" in request.body else None
    outbox.deliver()
    assert [outbox.get(key).status for key in keys] == ["pending", "sent"]


@pytest.mark.parametrize(
    ("deployment", "pause", "requests"), [("", 0, 1), ("an-id", 300, 1), ("an-id", 0, 3)]
)
def test_of_refused_signals_only_a_deployments_is_retried_and_slowly(
    outbox, sandbox, monkeypatch, deployment, pause, requests
):
    monkeypatch.setattr(postman, "REFUSED_DEPLOYMENT_PAUSE", pause)
    sandbox.intercept = lambda *_: Reply(404)
    post(outbox, letter(sandbox, deployment=deployment, data={}))
    for _ in range(3):
        outbox.deliver()
    assert len(sandbox.requests) == requests


@pytest.mark.parametrize(("minutes", "status"), [(14, "pending"), (16, "refused")])
def test_a_403_is_final_only_once_the_url_cannot_be_valid(outbox, sandbox, minutes, status):
    sandbox.intercept = lambda *_: Reply(403)
    key = post(outbox, letter(sandbox, handle=sandbox.new_handle(age=minutes * 60)))
    outbox.deliver()
    assert outbox.get(key).status == status
