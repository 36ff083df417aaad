import base64
import json
import os
import shlex
import subprocess
import sys
from urllib.parse import quote, urlencode

import pytest
from hypothesis import given
from hypothesis import strategies as st

from collectagent.metadata.redaction import Redactor, secrets_in
from tests.metadata.strategies import documents, seeded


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
        ("redis://:$ECRET@cache", "redis://:***@cache"),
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


AWKWARD = ["it's a/b+c&d", 'q"uo\\te $HOME*(x)', "café's\tbar", "one's line\nand two's"]


@pytest.mark.parametrize("secret", AWKWARD)
def test_a_secret_is_masked_as_python_quotes_it(secret):
    printed = [quote(secret), urlencode({"": secret}), shlex.quote(secret), repr(secret)]
    lines = "\n".join(printed).splitlines()
    assert {Redactor([secret]).mask(line).strip("='\"") for line in lines} == {"***"}


@pytest.mark.parametrize("locale", ["C", "C.UTF-8"])
@pytest.mark.parametrize("secret", AWKWARD)
def test_a_secret_is_masked_as_bash_quotes_it(secret, locale):
    script = ["bash", "-c", 'printf "%q\\n" "$1" >&2; PS4=; set -x; : "$1"', "-", secret]
    done = subprocess.run(script, env={**os.environ, "LC_ALL": locale}, capture_output=True)
    lines = done.stderr.decode().splitlines()
    assert {Redactor([secret]).mask(line).strip(": $'") for line in lines} == {"***"}


@pytest.mark.parametrize(
    ("text", "shown", "secret"),
    [
        ("DB_PASSWORD=hunter2", "DB_PASSWORD=***", "hunter2"),
        ("A=1\nDB_PASS=two words&more\nB=2", "A=1\nDB_PASS=***\nB=2", "two words&more"),
        ("export API_KEY='two words'; run", "export API_KEY='***'; run", "two words"),
        ("run --password=hunter2 --fast", "run --password=*** --fast", "hunter2"),
        ("[db]\nadmin_token = hunter2", "[db]\nadmin_token = ***", "hunter2"),
        ('{"admin_password": "hunt\\u00e9r"}', '{"admin_password": "***"}', "huntér"),
        ("{'secretKey' : 'hunter2'}", "{'secretKey' : '***'}", "hunter2"),
        ('{"pin_secret":123456}', '{"pin_secret":***}', "123456"),
    ],
)
def test_a_secret_that_is_named_inside_a_text_is_masked_there_and_elsewhere(text, shown, secret):
    redactor = redactor_for({"list": [text]})
    assert Redactor().mask_value([text]) == [shown]
    assert redactor.mask(f"it is {secret}") == "it is ***"


@pytest.mark.parametrize(
    "text",
    [
        "sorted(rows, key=name)",
        "passed=1234 PWD=/srv KEYSTONE_HOST=node1",
        "USE_TOKEN=true",
        '{"use_token": "false"}',
        "TOKEN=$(curl example.test)",
        'run --password="$DB_PASSWORD"',
        "if password==other:",
        '{"key": "Name"}',
    ],
)
def test_what_only_looks_like_an_assignment_of_a_secret_is_left_alone(text):
    assert list(secrets_in([text])) == []


def test_a_long_secret_of_one_letter_is_masked_in_linear_time():
    compared = []

    class Text(str):
        def __getitem__(self, part):
            compared.append(len(found := super().__getitem__(part)))
            return found

    assert Redactor(["a" * 2000]).mask(Text("<" + "a" * 6000 + ">")) == "<***>"
    assert sum(compared) < 6000 * 200


@pytest.mark.parametrize("size", range(120, 132))
def test_a_cut_anywhere_in_a_long_secret_leaves_none_of_it(size):
    secret = "".join(map(str, range(200)))
    assert Redactor([secret]).mask(secret[:size], cut_after=True) == "***"
    assert Redactor([secret]).mask(secret[-size:], cut_before=True) == "***"


@seeded
@given(documents, st.integers(0, 60))
def test_a_preview_is_the_start_of_the_masked_json(document, limit):
    document = {"in": [{"default": "hunter2", "name": "password"}], **document}
    masked = Redactor().mask_value(document)
    text = json.dumps(masked)
    expected = masked if len(text) <= limit else text[:limit] + "..."
    assert Redactor().preview(document, (), limit) == expected


def test_a_preview_looks_no_further_than_it_shows():
    assert Redactor().preview(["abcdef", object()], (), 4) == '["ab...'


def test_a_name_says_nothing_about_the_value_of_another_entry():
    entries = [{"name": "port", "value": "plain"}, {"name": "token", "value": {"a": ["hidden"]}}]
    assert list(secrets_in(entries)) == list(secrets_in(entries[::-1])) == ["hidden"]


@pytest.mark.parametrize("kind", ["PRIVATE KEY", "OPENSSH PRIVATE KEY", "PGP PRIVATE KEY BLOCK"])
@pytest.mark.parametrize("end", ["\n", "\r\n", " "])
def test_a_private_key_is_masked_under_any_name_and_a_certificate_is_not(kind, end):
    body = ["MIIEvQIBADANBgkqhkiG9w0BAQEFAASC", "BKcwggSjAgEAAoIBAQC7+/VJTUt9Us8c"]
    certificate = "-----BEGIN CERTIFICATE-----\nMIIDdzCCAl+gAwIBAgIEAgAAuTANBg\n"
    pem = end.join([f"-----BEGIN {kind}-----", *body, f"-----END {kind}-----", certificate])
    document = {"pem": pem, "packed": base64.b64encode(pem.encode()).decode()}
    shown = {"pem": f"-----BEGIN {kind}-----***-----END {kind}-----{end}{certificate}"}
    assert Redactor().mask_value(document) == {**shown, "packed": "***"}
    assert body[1] not in Redactor().mask(json.dumps(pem))
    for line in pem.splitlines():  # As a hook's output is logged.
        assert body[1] not in redactor_for(document).mask(line)


def test_a_pwd_and_an_authorization_header_are_secrets():
    document = {"db_pwd": "hunter22", "call": "curl -H 'Authorization: Bearer abcd1234' x"}
    assert redactor_for(document).mask("hunter22, abcd1234") == "***, ***"
