"""The log: which secrets it knows, and what happens when it takes nothing more."""

import os
import subprocess

import pytest
from hypothesis import given
from hypothesis import strategies as st

from collectagent.metadata.redaction import secrets_in
from collectagent.system.log import Secrets
from tests.harness import COMMAND
from tests.metadata.strategies import seeded

WORDS = ("token", "first", "second")
VERSIONS = st.dictionaries(st.sampled_from(["pass", "name", "value"]), st.sampled_from(WORDS))


@pytest.mark.parametrize("redirection", ["2>&-", "2>/dev/full", ""], ids=["closed", "full", "pipe"])
def test_a_lost_log_does_not_change_the_exit_status(server, redirection):
    read, write = os.pipe()
    os.close(read)
    env = {name: value for name, value in server.env.items() if name != "PYTHONUNBUFFERED"}

    def status(*words):
        command = ["sh", "-c", f'exec "$@" {redirection}', "sh", COMMAND, *words]
        done = subprocess.run(command, env=env, stdout=subprocess.PIPE, stderr=write, timeout=60)
        assert done.stdout == b""
        return done.returncode

    server.hook("10-talks", "echo hello")
    with open(write):
        assert (status("--once"), status("get", "a..b")) == (0, 2)
    assert server.ran == ["10-talks"]


@seeded
@given(st.lists(st.tuples(st.sampled_from("abc"), st.lists(VERSIONS, max_size=2)), max_size=8))
def test_exactly_the_secrets_of_the_documents_now_held_are_masked(lessons):
    secrets, held = Secrets(), {}
    for slot, documents in lessons:
        secrets.learn(slot, documents)
        held[slot] = documents
        expected = set(secrets_in(list(held.values())))
        assert {word for word in WORDS if secrets.redactor.mask(word) != word} == expected
