import json

import pytest

METADATA = {
    "text": "é b",
    "no": False,
    "none": None,
    "hosts": [{"ip": "a"}, {"ip": "b"}],
    "a.b": {"c": 1},
}


def test_strings_are_bare_and_the_rest_is_json(server, sandbox):
    server.run("get", "text", "--default", "x", expect=3)
    sandbox.metadata = METADATA
    server.once()
    printed = {
        ("text",): "é b",
        ("text", "--json"): '"é b"',
        ("no", "--default", "x"): "false",
        ("none",): "null",
        ("hosts.1",): '{"ip": "b"}',
        ("hosts.*.ip",): '["a", "b"]',
        ('"a.b".c',): "1",
        ("missing", "--default", ""): "",
    }
    assert {words: server.run("get", *words).stdout[:-1] for words in printed} == printed
    assert json.loads(server.run("get").stdout) == METADATA
    assert server.run("get", "hosts.2", expect=1).stdout == ""


def test_it_imports_no_http_code(server):
    server.once()
    trace = server.run("get", env={**server.env, "PYTHONPROFILEIMPORTTIME": "1"}).stderr
    imported = {line.rpartition("|")[2].strip() for line in trace.splitlines()}
    assert "collectagent.state.snapshots" in imported
    assert not imported & {"requests", "urllib3", "http.client", "ssl", "collectagent.cloud"}


@pytest.mark.parametrize(
    "content",
    [b"state_dir: kept\n", b"# A remark.\r{State-Dir: kept}\r", "state_dir: kept".encode("utf-16")],
)
def test_it_finds_the_state_where_the_settings_file_puts_it(server, sandbox, content):
    sandbox.metadata = {"a": "b"}
    server.write("/etc/collectagent/collectagent.yaml", content)
    server.once()
    assert server.path("/etc/collectagent/kept").is_dir()
    assert server.run("get", "a").stdout == "b\n"
