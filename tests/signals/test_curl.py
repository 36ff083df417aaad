import shlex

import pytest
from hypothesis import given
from hypothesis import strategies as st

from collectagent.errors import ConfigError
from collectagent.signals import curl
from tests.signals.test_handles import NATIVE, SEEDED

HEADERS = "-H 'X-Auth-Token: EXAMPLE' -H 'Content-Type: application/json'"
COMMAND = f"curl -i -X POST {HEADERS} {NATIVE}"
PARSED = curl.CurlCommand(
    NATIVE, "POST", {"X-Auth-Token": "EXAMPLE", "Content-Type": "application/json"}, None, False
)


@pytest.mark.parametrize(
    ("command", "changes"),
    [
        (COMMAND, {}),
        (COMMAND.replace("'", '"'), {}),
        (COMMAND.replace(" -H", " \\\n  -H"), {}),
        (COMMAND.replace(" -H", " \\\r\n  -H"), {}),
        (COMMAND.replace("-X POST", "-Xpost").replace("X-Auth-Token", "x-auth-token"), {}),
        (f"curl -sSf {HEADERS} --url {NATIVE}", {}),
        (COMMAND.replace("curl", "curl --insecure"), {"insecure": True}),
        (f"{COMMAND} -sk", {"insecure": True}),
        (f"{COMMAND} --data-binary '{{}}' --insecure", {"data": "{}", "insecure": True}),
    ],
)
def test_command_is_read_as_curl_would_read_it(command, changes):
    assert curl.parse(command) == PARSED._replace(**changes)


@pytest.mark.parametrize(
    ("command", "cause"),
    [
        (f"{COMMAND} True --data-binary '{{}}'", "has 'True', which is not understood"),
        (f"{COMMAND} ; reboot", "has ';'"),
        (f"{COMMAND} -o /etc/passwd", "has '-o'"),
        (f"{COMMAND} -", "has '-'"),
        (f"{COMMAND} -H", "-H lacks its value"),
        (f"{COMMAND} {NATIVE}", "one URL"),
        (f"{COMMAND} -d a -d b", "at most one --data-binary"),
        ("curl -i", "one URL"),
        (f"{COMMAND} '", "never closed"),
        (f"{COMMAND} -H 'A: b\r\nC: d'", "not `Name: value`"),
        (f"curl -H X-Auth-Token: {NATIVE}", "lost its token"),
        (COMMAND.replace("'", ""), "quotes"),
        pytest.param(COMMAND + "x" * 2**17, "limit of 128 KiB", id="long"),
    ],
)
def test_anything_else_is_refused_with_its_cause(command, cause):
    with pytest.raises(ConfigError, match=cause):
        curl.parse(command)


def test_stray_token_is_not_repeated_in_the_error():
    with pytest.raises(ConfigError) as error:
        curl.parse(f"{COMMAND} gAAAAAB{'secret' * 9}")
    assert "secret" not in str(error.value)


@SEEDED
@given(st.text("aZ0-_=:$'\"\\", min_size=1), st.text("{}'\"\\ $`;é-", max_size=12))
def test_quoted_words_arrive_as_they_were_written(token, data):
    words = ["curl", "-H", f"X-Auth-Token: {token}", "--data-binary", data, NATIVE]
    command = curl.parse(shlex.join(words))
    assert command.headers == {"X-Auth-Token": token}
    assert command.data == data
