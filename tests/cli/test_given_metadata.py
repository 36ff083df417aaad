"""`--metadata FILE`: a preview of a change that the stack does not have yet."""

import pytest

from collectagent.errors import ConfigError
from collectagent.testing.metadata_file import read_metadata
from tests.cli.test_previews import files_under


@pytest.fixture
def settled(server, sandbox):
    sandbox.metadata = {"port": 1, "name": "web", "completion-handle": sandbox.new_handle()}
    server.write("/var/lib/os-collect-config/local-data/site", '{"site": "north"}')
    server.write("/etc/collectagent/templates/etc/a.conf", "{{port}} {{site}}\n")
    server.hook("10-port", watch="port")
    server.hook("20-name", watch="name")
    server.once()
    return server


def test_it_stands_in_for_the_stack_and_changes_nothing(settled, sandbox):
    file = settled.write("next.yaml", "port: 2\r\nname: 'web'\r\n".encode("utf-8-sig"))
    before = files_under(settled.root), len(sandbox.requests)
    assert settled.once("--dry-run", "--metadata", file).stdout.splitlines() == [
        f"would render {settled.path('/etc/a.conf')} (content)",
        "would run hook 10-port (change: port)",
    ]
    shown = settled.run("render", "--metadata", "-", input='{"port": 3}').stdout
    assert shown.splitlines()[3:] == ["-1 north", "+3 north"]
    assert (files_under(settled.root), len(sandbox.requests)) == before


def test_it_needs_no_stack_and_a_mistyped_key_fails(bare_server):
    bare_server.write("/etc/collectagent/templates/etc/a.conf", "{{port}}")
    good, bad = bare_server.write("a.json", '{"port": 1}'), bare_server.write("b", "prot: 1")
    assert bare_server.run("render", "--metadata", good).stdout.endswith("+1\n")
    assert "prot" in bare_server.run("render", "--metadata", bad, expect=1).stderr
    assert "would fail" in bare_server.once("--dry-run", "--metadata", bad, expect=1).stdout


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        (["--once", "--metadata", "a.json"], "--metadata needs --dry-run"),
        (["--metadata", "a.json", "status"], "--metadata does not go with status"),
        (["render", "--metadata", ""], "is a variable unset?"),
        (["render", "--metadata", "none"], "cannot read none: No such file"),
        (["render", "--metadata", "a.json"], "a.json is not valid JSON"),
    ],
)
def test_a_mistake_is_named(bare_server, words, cause):
    bare_server.write("a.json", "port: 1")
    assert cause in bare_server.run(*words, cwd=bare_server.root, expect=2).stderr


def test_yaml_is_read_without_guesses_and_with_its_merges(tmp_path):
    text = "base: &b {a: no, b: 1.10}\nweb:\n  <<: [*b, {a: 2, c: 0123}]\n  d: [1, true, ~, '1']\n"
    (file := tmp_path / "m.yaml").write_text(text)
    merged = {"a": "no", "b": "1.10", "c": "0123", "d": [1, True, None, "1"]}
    assert read_metadata(file)["web"] == merged


@pytest.mark.parametrize(
    ("data", "cause"),
    [
        (b"- a", "must hold lines of the form"),
        (b"a: \xff", "is not text"),
        (b"a: !x 1", "a tag at line 1"),
        (b"a: 1\na: 2", "the key 'a' again at line 2"),
        (b"[a]: 1", "a key that is not text"),
        (b"<<: 1", "a << without a map"),
        (b"password: &x7", "an anchor on nothing"),
        (b"a: &a [*a]", "nested deeper|more than the limit"),
        (b"a: " + b"[" * 101 + b"]" * 101, "nested deeper"),
        (b"a: " + b"[" * 2000, "nested deeper"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_yaml_that_cannot_be_meant_as_metadata_is_refused(tmp_path, data, cause):
    (file := tmp_path / "m.yaml").write_bytes(data)
    with pytest.raises(ConfigError, match=cause):
        read_metadata(file)


def test_an_error_does_not_show_a_password_that_yaml_took_for_an_alias(tmp_path):
    (file := tmp_path / "m.yaml").write_text("password: *hunter2\n")
    with pytest.raises(ConfigError, match=r"line 1: found undefined alias$"):
        read_metadata(file)
