"""Files as people save them."""

import json
import os

import pytest

from collectagent.config.loader import Loader, resolve
from collectagent.errors import ConfigError

CLEAN = """\
collectors: [cfn, local]
polling_interval: 90
heat_local:
  merge: true
cfn:
  stack_name: café
  path: Config.Metadata
"""
SAVED = {
    "BOM": lambda text: text.encode("utf-8-sig"),
    "UTF-16": lambda text: text.encode("utf-16"),
    "CRLF": lambda text: text.replace("\n", "\r\n").encode(),
    "blank lines": lambda text: ("\n" + text.replace("\n", "  \n\n")).encode(),
    "quoted number": lambda text: text.replace("90", '"90"').encode(),
    "letter case": lambda text: text.replace("cfn", "CFN").replace("polling", "Polling").encode(),
    "hyphens": lambda text: text.replace("_", "-").encode(),
}


@pytest.mark.parametrize("way", SAVED)
def test_settings_give_the_clean_files_result(guest, way):
    clean = guest.load(CLEAN)
    assert (clean.polling_interval, clean.cfn.stack_name) == (90, "café")
    assert guest.load(SAVED[way](CLEAN)) == clean


@pytest.mark.parametrize("way", SAVED)
def test_boot_data_gives_the_clean_files_result(guest, way):
    block = {"collectors": ["cfn"], "polling_interval": 90, "cfn": {"stack_name": "café"}}
    clean = guest.load(boot=block)
    assert (clean.polling_interval, clean.cfn.stack_name) == (90, "café")
    text = json.dumps({"os-collect-config": block}, indent=1, ensure_ascii=False)
    guest.boot.write_bytes(SAVED[way](text))
    assert guest.load() == clean


@pytest.mark.parametrize("text", ["", "# nothing\n", "---\n", "cfn:\nsplay:\n", 'hooks_dir: " "'])
def test_what_is_left_empty_keeps_its_default(guest, text):
    assert guest.load(text) == resolve([])


@pytest.mark.parametrize(
    "word", ["0123", "00089", "1e3", "1.10", "0x1F", "no", "1:30", "2026-01-02"]
)
def test_an_unquoted_value_stays_as_it_was_typed(guest, word):
    cfn = guest.load(f"cfn:\n  access_key_id: {word}\n  secret_access_key: {word}").cfn
    assert cfn.credentials == ((word, word),)


@pytest.mark.parametrize(
    ("written", "seconds"),
    [("30", 30), (".5", 0.5), ("250ms", 0.25), ("90 s", 90), ("5M", 300), ("1.5h", 5400)],
)
def test_a_duration_is_seconds_or_has_a_unit(guest, written, seconds):
    assert guest.load(f"hook_timeout: {written}").hook_timeout == seconds


@pytest.mark.parametrize("written", ['a.b, "c.d"', "[a.b, '\"c.d\"']", "\n- a.b\n- \"'c.d'\""])
def test_a_list_may_be_written_in_any_of_its_ways(guest, written):
    assert guest.load(f"ignore: {written}").ignore == (("a", "b"), ("c.d",))


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("poling_interval: 5", "did you mean polling_interval?"),
        ("cfn: {stak_name: s}", "did you mean cfn.stack_name?"),
        ("stack_name: s", "did you mean cfn.stack_name?"),
        ("cfn: Config.Metadata", "cfn must hold settings"),
        ("splay: 1\nsplay: 2", "line 2: splay is set twice"),
        ("splay: 1\nSplay: 2", "splay is set twice"),
        ("splay: 1,5", "not a duration"),
        ("splay: -1", "not a duration"),
        ("splay: .inf", "not a duration"),
        ("polling_interval: 0", "more than 0"),
        ("collectors: [cnf]", "not one of"),
        ("heat_local: {merge: maybe}", "neither true nor false"),
        ("local: {path: ['']}", "name of a file"),
        ("request: {metadata_url: swift.test/o}", "starts with http://"),
        ("ignore: a..b", "not a path"),
        ("cfn:\n\tpath: a.Metadata", "indent with spaces"),
        ("[DEFAULT]\ncommand = os-refresh-config", "line 2: not valid YAML"),
        ("splay = 5", "`name: value`"),
        ("instance_id: café".encode("cp1252"), "save it as UTF-8"),
        pytest.param("#" * 2**20 + "\n", "1 MiB", id="too large"),
        pytest.param("a: " + "[" * 50 + "]" * 50, "nested more deeply", id="too deep"),
    ],
)
def test_a_mistake_gets_one_line_with_the_file_and_the_cause(guest, text, cause):
    with pytest.raises(ConfigError) as caught:
        guest.load(text)
    (message,) = str(caught.value).splitlines()
    assert message.startswith(str(guest.settings))
    assert cause in message


@pytest.mark.parametrize("password", ["*MARK", "&MARK", "!MARK", "!MARK!x", "@MARK", "x: MARK"])
def test_a_password_that_yaml_would_misread_is_refused_without_being_shown(guest, password):
    with pytest.raises(ConfigError, match=r"line 2.*quote") as caught:
        guest.load(f"heat:\n  password: {password}\n")
    assert "MARK" not in str(caught.value).removeprefix(str(guest.settings))


def test_only_a_settings_file_that_was_named_must_exist(guest):
    assert guest.load() == resolve([])
    with pytest.raises(ConfigError, match=r"collectagent\.yaml: No such file"):
        Loader(guest.settings)


def test_damaged_boot_data_is_named(guest):
    guest.boot.write_text('{"os-collect-config": ')
    with pytest.raises(ConfigError, match="cfn-init-data is not valid JSON"):
        guest.load()


@pytest.fixture(params=["settings", "boot", "hint"])
def each_file(guest, request):
    guest.hint.write_text("http://heat.test")
    assert guest.load("splay: 1", boot={"cfn": {"path": "a.Metadata"}}).cfn.metadata_url
    return getattr(guest, request.param)


def test_a_file_or_a_directory_that_anybody_can_write_is_refused_by_name(guest, each_file):
    for path in (each_file, each_file.parent):
        path.chmod(0o757)
        with pytest.raises(ConfigError, match="other users can write") as caught:
            guest.load()
        assert str(caught.value).startswith(f"{path} is refused")
        path.chmod(0o755)


@pytest.mark.skipif(os.geteuid() != 0, reason="only root can give a file away")
def test_another_users_file_is_refused_by_name(guest, each_file):
    os.chown(each_file, 54321, -1)
    with pytest.raises(ConfigError, match=f"{each_file.name} is refused because another user"):
        guest.load()


def test_aliases_may_repeat_a_value_but_not_multiply_it(guest):
    assert guest.load("ignore: &paths [a, b]\nsecrets: *paths").secrets == (("a",), ("b",))
    levels = [f"l{n + 1}: &l{n + 1} [{f'*l{n}, ' * 50}]" for n in range(4)]
    for text in ("\n".join(["l0: &l0 x", *levels]), "ignore: &itself [*itself]"):
        with pytest.raises(ConfigError, match="aliases that repeat too much"):
            guest.load(text)
