"""Keys rotate without a restart, and a bad rotation locks nobody out."""

from types import SimpleNamespace

import pytest

from collectagent.cloud.reply import Refusal
from collectagent.config.settings import Credential
from collectagent.errors import Unavailable
from collectagent.sources import source
from collectagent.sources.source import Answer, Keyring
from tests.harness import PATIENCE, eventually

BOOT, WORKING, NEW = (Credential(name, f"{name}-secret") for name in ("boot", "working", "new"))
MEMO = {"key": "working", "secret": "working-secret"}


def fetch(ring, memo, **refused):
    """The keys that were tried, and the one that is kept."""
    tried = []

    def attempt(credential):
        tried.append(credential.name)
        if status := refused.get(credential.name):
            raise Refusal(f"{credential.name} got {status}", status)
        return Answer({}, {"seen": 1})

    kept = ring.fetch(memo, attempt).memo
    assert kept == {"seen": 1, "key": tried[-1], "secret": f"{tried[-1]}-secret"}
    return tried


def test_the_newest_key_is_tried_first_then_the_last_that_worked_then_the_rest():
    assert fetch(Keyring("cfn", [NEW, BOOT]), MEMO) == ["new"]
    assert fetch(Keyring("cfn", [NEW, BOOT]), MEMO, new=403, working=500) == [
        "new",
        "working",
        "boot",
    ]


@pytest.mark.parametrize("status", [400, 401, 403, 404, 500])
def test_a_refused_key_costs_one_request_in_five_minutes_until_it_works(status, monkeypatch):
    clock = SimpleNamespace(now=0, monotonic=lambda: clock.now)
    monkeypatch.setattr(source, "time", clock)
    ring = Keyring("cfn", [NEW, BOOT])
    assert fetch(ring, MEMO, new=status) == ["new", "working"]
    clock.now = 299
    assert fetch(ring, MEMO, new=status) == ["working"]
    clock.now = 301
    assert fetch(ring, MEMO) == ["new"]


def test_a_refused_key_is_tried_at_once_when_the_working_one_dies():
    ring = Keyring("cfn", [NEW, BOOT])
    fetch(ring, MEMO, new=403)
    assert fetch(ring, MEMO, working=500) == ["working", "new"]


def test_when_all_are_refused_the_working_keys_answer_is_the_one_reported():
    with pytest.raises(Refusal, match="working got 403"):
        fetch(Keyring("cfn", [NEW, BOOT]), MEMO, new=500, working=403, boot=500)


@pytest.mark.parametrize("error", [Unavailable("down"), Refusal("busy", 503), Refusal("no", 400)])
def test_an_outage_is_not_tried_with_every_key(error):
    tried = []

    def attempt(credential):
        tried.append(credential)
        raise error

    with pytest.raises(Unavailable):
        Keyring("cfn", [WORKING, BOOT]).fetch(MEMO, attempt)
    assert tried == [WORKING]


def announce(sandbox, key, secret):
    block = sandbox.block()
    block["cfn"] |= {"access_key_id": key, "secret_access_key": secret}
    sandbox.metadata = {**sandbox.metadata, "os-collect-config": block}


def keys_used(sandbox):
    return [request.query.get("AWSAccessKeyId") for request in list(sandbox.requests)]


def change_arrives(server, sandbox):
    runs = len(server.runs)
    sandbox.metadata = {**sandbox.metadata, "version": runs}
    eventually(lambda: len(server.runs) > runs, "the hook")


def test_the_service_follows_a_rotation_and_survives_a_bad_one(server, sandbox):
    server.hook("10-hook")
    service = server.start("-v")
    eventually(lambda: server.ran)

    sandbox.keys = {**sandbox.keys, "second": "second-secret"}
    announce(sandbox, "second", "second-secret")
    eventually(lambda: "second" in keys_used(sandbox))
    sandbox.keys = {"second": "second-secret"}  # The key in the boot data is gone for good.
    change_arrives(server, sandbox)

    for key, secret, status in (("second", "wrong-secret", 403), ("unknown", "any-secret", 500)):
        announce(sandbox, key, secret)
        eventually(lambda status=status: f"credentials get status {status}" in service.log())
        change_arrives(server, sandbox)
    assert keys_used(sandbox).count("unknown") == 1
    assert "-secret" not in service.log()

    service.terminate()
    assert service.wait(PATIENCE) == 0
    sandbox.metadata = {**sandbox.metadata, "version": "after a restart"}
    server.once()
    changed = [[change["path"] for change in changes] for _, _, changes in server.runs[1:]]
    assert changed == [["version"]] * 4
