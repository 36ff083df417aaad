import base64
import json
import sys
from urllib.parse import quote

import pytest
from hypothesis import given
from hypothesis import strategies as st

from collectagent.metadata.redaction import Redactor, secrets_in
from tests.metadata.strategies import seeded


def redactor_for(document, listed=()):
    return Redactor(secrets_in(document, listed), listed)


@seeded
@given(st.lists(st.text("ab", min_size=4, max_size=7), max_size=4), st.text("ab-", max_size=12))
def test_exactly_what_belongs_to_a_secret_is_masked_however_they_overlap(secrets, filler):
    text = filler.join(["", *secrets, ""])
    starts = ((s, i) for s in secrets for i in range(len(text)) if text.startswith(s, i))
    hidden = {i + offset for s, i in starts for offset in range(len(s))}
    visible = "".join(c for i, c in enumerate(text) if i not in hidden)
    assert Redactor(secrets).mask(text).replace("***", "") == visible


@seeded
@given(st.lists(st.text("ab", min_size=5, max_size=12), min_size=1, max_size=4), st.integers(4, 11))
def test_what_a_cut_leaves_of_a_secret_is_masked(secrets, size):
    redactor = Redactor(secrets)
    assert redactor.mask("is " + secrets[0][:size], cut_after=True) == "is ***"
    assert redactor.mask(secrets[0][-size:] + " it is", cut_before=True) == "*** it is"


def test_secrets_are_found_by_key_by_listed_path_and_by_shape():
    document = {
        "rabbit": {"Password": "by-key", "host": "plain", "use_token": True, "pass": None},
        "api_keys": [{"id": 12345}],
        "keystone": {"host": "plain"},
        "licence": {"serial": "by-path", "owner": "plain"},
        "db": "mysql://nova:by-shape@db/nova",
        "inputs": [{"name": "db_password", "value": "by-name"}, {"name": "port", "value": "plain"}],
    }
    found = set(secrets_in(document, [("licence", "serial")]))
    assert found == {"by-key", "12345", "by-path", "by-shape", "by-name"}


@pytest.mark.parametrize(
    ("text", "masked"),
    [
        ("mysql://nova:p@ss:w@db/nova", "mysql://nova:***@db/nova"),
        ("mysql://nova:ab/cd+e=@db/nova", "mysql://nova:***@db/nova"),
        ("redis://:hunter2@cache", "redis://:***@cache"),
        ("http://h/?Signature=a%2Fb&Version=2", "http://h/?Signature=***&Version=2"),
        ("'http://h/o?temp_url_sig=abc'", "'http://h/o?temp_url_sig=***'"),
        ("curl -H 'X-Auth-Token: gAAA' x", "curl -H 'X-Auth-Token: ***' x"),
        ('{"password": "a\\"b", "id": 1}', '{"password": "***", "id": 1}'),
        (base64.b64encode(b"https://heat.example:8000/v1/wait?Signature=abc").decode(), "***"),
    ],
)
def test_a_secret_that_its_shape_gives_away_is_masked_unseen(text, masked):
    assert Redactor().mask(text) == masked


@pytest.mark.parametrize("url", ["http://h:80/me@x", "http://[::1]:80/a@b", "ssh://git@h:22/a"])
def test_a_url_without_a_password_is_left_alone(url):
    assert Redactor().mask(url) == url


def test_each_password_of_a_url_with_several_hosts_is_a_secret():
    redactor = redactor_for({"url": "rabbit://me:first@a:5672,me:second@[::1]:5672/"})
    assert redactor.mask("first, second") == "***, ***"


def test_a_secret_is_masked_in_the_forms_that_hooks_print():
    secret = 'it\'s "é" a/b'
    redactor = redactor_for({"password": secret, "key": "line one\r\n  line two\n"})
    forms = [secret, quote(secret, safe=""), json.dumps(secret)[1:-1], "it'\\''s \"é\" a/b"]
    assert {redactor.mask(form) for form in [*forms, "line one", "line two"]} == {"***"}


def test_a_shown_document_keeps_its_shape_and_loses_its_secrets():
    document = {"pass": "x", "token": 987654, "copy": [987654, "is 987654"], "port": 1, "key": None}
    assert redactor_for(document).mask_value(document) == {
        "pass": "***",
        "token": "***",
        "copy": ["***", "is ***"],
        "port": 1,
        "key": None,
    }
    assert Redactor().mask_value({"old": "gone"}, ("db", "passwords")) == {"old": "***"}


def test_a_very_short_secret_does_not_shred_the_log():
    assert redactor_for({"password": "a"}).mask("a banana") == "a banana"


def test_the_work_for_a_line_does_not_grow_with_the_number_of_secrets():
    def steps(count):
        redactor = Redactor(f"password-{n:06}" for n in range(count))
        line = "-000001 log in with password-000002, then password-0"
        assert redactor.mask(line, cut_before=True, cut_after=True) == (
            "*** log in with ***, then ***"
        )
        taken, earlier = [], sys.getprofile()
        sys.setprofile(lambda *event: taken.append(None))
        try:
            redactor.mask(line, cut_before=True, cut_after=True)
        finally:
            sys.setprofile(earlier)
        return len(taken)

    assert steps(5000) < 1.5 * steps(10)
