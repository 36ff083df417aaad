import time

import pytest

from collectagent.errors import Unavailable
from tests.fakes import Sandbox
from tests.fakes.keystone import TOKEN_LIFETIME
from tests.fakes.messages import json_reply, text_reply
from tests.protocol import AWKWARD, login
from tests.sources.polling import Poller


@pytest.fixture
def sandbox():
    with Sandbox(dict(AWKWARD)) as sandbox:
        yield sandbox


def poller(sandbox, **changes):
    return Poller("heat", sandbox.block("heat")["heat"], **changes)


def answer_at(sandbox, ending, reply):
    sandbox.intercept = lambda request, _: reply if request.path.endswith(ending) else None


def test_gives_the_metadata_and_then_only_changes(sandbox):
    source = poller(sandbox)
    assert [source.poll(), source.poll()] == [AWKWARD, None]
    sandbox.metadata = {}
    assert source.poll() == {}


def test_ten_polls_take_one_login_one_connection_and_one_request_each(sandbox):
    source = poller(sandbox)
    for _ in range(10):
        source.poll()
    assert (sandbox.logins, sandbox.connections, len(sandbox.requests)) == (1, 1, 11)


def test_refused_token_is_replaced_within_the_poll(sandbox):
    source = poller(sandbox)
    source.poll()
    sandbox.revoke_tokens()
    sandbox.metadata = {"new": 1}
    assert (source.poll(), sandbox.logins) == ({"new": 1}, 2)


@pytest.mark.parametrize(("share_of_lifetime", "logins"), [(0.8, 1), (0.95, 2)])
def test_token_is_renewed_just_before_it_expires(sandbox, monkeypatch, share_of_lifetime, logins):
    source = poller(sandbox)
    source.poll()
    monotonic = time.monotonic
    monkeypatch.setattr(time, "monotonic", lambda: monotonic() + share_of_lifetime * TOKEN_LIFETIME)
    source.poll()
    assert sandbox.logins == logins


def test_heat_that_refuses_every_token_gets_one_login_a_poll(sandbox):
    source = poller(sandbox)
    answer_at(sandbox, "/metadata", text_reply(401, "no"))
    for _ in range(3):
        with pytest.raises(Unavailable, match="401"):
            source.poll()
    assert sandbox.logins == 3


@pytest.mark.parametrize("ending", ["", "/", "/v2.0", "/v2.0/", "/v3", "/v3/"])
def test_auth_url_may_name_any_version_or_none(sandbox, ending):
    assert poller(sandbox, auth_url=sandbox.origin + ending).poll() == AWKWARD


@pytest.mark.parametrize("ending", ["", "/v2.0", "/v3/"])
def test_auth_url_keeps_its_path_prefix(sandbox, ending):
    real = login(sandbox.block("heat")["heat"])
    token = text_reply(
        201, real.body.decode(), {"X-Subject-Token": real.headers["X-Subject-Token"]}
    )
    answer_at(sandbox, "/identity/v3/auth/tokens", token)
    assert poller(sandbox, auth_url=f"{sandbox.origin}/identity{ending}").poll() == AWKWARD
    assert sandbox.logins == 1


def test_public_endpoint_of_the_named_region_is_used_though_others_come_first(sandbox):
    assert poller(sandbox).poll() == AWKWARD
    assert not [request for request in sandbox.requests if "wrong" in request.path]


@pytest.mark.parametrize("region", [{}, {"region_name": ""}, {"region_name": None}], ids=str)
def test_without_a_region_the_first_public_endpoint_is_used(sandbox, region):
    section = sandbox.block("heat")["heat"]
    del section["region_name"]
    sandbox.intercept = lambda request, _: (
        json_reply(200, {"metadata": {"from": "first"}})
        if request.path.startswith("/wrong-region/")
        else None
    )
    assert Poller("heat", section, **region).poll() == {"from": "first"}


@pytest.mark.parametrize("half", [0, 1], ids=["name", "id"])
def test_half_a_stack_id_is_looked_up_once(sandbox, half):
    stack = sandbox.block("heat")["heat"]["stack_id"].split("/")[half]
    source = poller(sandbox, stack_id=stack)
    assert [source.poll(), source.poll()] == [AWKWARD, None]
    assert sum(request.path.endswith(f"/stacks/{stack}") for request in sandbox.requests) == 1


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"password": "not-the-password"}, "Keystone refuses the user or the password"),
        ({"region_name": "Atlantis"}, "in region Atlantis: check region_name"),
        ({"resource_name": "other"}, "may read only their own resource"),
        ({"stack_id": "unknown"}, "does not exist"),
    ],
    ids=str,
)
def test_wrong_setting_is_named(sandbox, changes, cause):
    with pytest.raises(Unavailable, match=cause) as caught:
        poller(sandbox, **changes).poll()
    assert "not-the-password" not in str(caught.value)


@pytest.mark.parametrize("ending", ["/tokens", "/metadata"])
@pytest.mark.parametrize(
    "body",
    [
        *("", "[]", "{}", '{"metadata": null}', '{"metadata": {', "<html>Log in</html>"),
        *('{"token": []}', '{"token": {"catalog": [1]}}', '{"token": {"issued_at": 1}}'),
    ],
)
def test_nonsense_is_an_outage(sandbox, ending, body):
    source = poller(sandbox)
    answer_at(sandbox, ending, text_reply(200, body, {"X-Subject-Token": "token"}))
    with pytest.raises(Unavailable):
        source.poll()
    sandbox.intercept = None
    assert source.poll() == AWKWARD
