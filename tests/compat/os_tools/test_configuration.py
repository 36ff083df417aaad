"""os-collect-config's flags, INI files and variables, by oslo.config's rules."""

import pytest

from collectagent.compat.os_tools.configuration import Configuration
from collectagent.compat.os_tools.options import parse_arguments
from collectagent.errors import ConfigError

CONF = "/etc/os-collect-config.conf"


@pytest.fixture
def configured(disk):
    def read(text=None, *argv):
        if text is not None:
            disk.write(CONF, text)
        return Configuration(parse_arguments(argv))

    return read


@pytest.mark.parametrize(
    ("text", "name", "value"),
    [
        ("[DEFAULT]\ncommand = a\ncommand: b=c", "command", "b=c"),
        ("[DEFAULT]\n# no\n; no\ncommand = a # b ; c", "command", "a # b ; c"),
        ("[DEFAULT]\ncommand = a\n  b\n\tc", "command", "a\nb\nc"),
        ("[DEFAULT]\ncommand = \" 'a' \"", "command", " 'a' "),
        ("[DEFAULT]\ncachedir = /c\ncommand = $cachedir ${splay}", "command", "/c 0.0"),
        ("[DEFAULT]\ncommand = $$x \\$y $1 $(z)", "command", "$x $y $1 $(z)"),
        ("[cfn]\nstack_name = s\npath = ${stack_name}.Metadata", "cfn.path", ["s.Metadata"]),
        ("[HEAT]\npassword = ex%am#ple", "heat.password", "ex%am#ple"),
        ("[local]\npath = /a, /b\npath = /c", "local.path", ["/a, /b", "/c"]),
        ("[DEFAULT]\none_time = YES", "one_time", True),
        ("\ufeff[DEFAULT]\r\n\r\npolling_interval = '12'  \r\n", "polling_interval", 12),
        ("[DEFAULT]\nsplay = 0.5", "splay", 0.5),
        ("[heat]\nregion_name =", "heat.region_name", None),
        ("[heat]\nregion_name = null", "heat.region_name", None),
        ("[request]\nmetadata_url =", "request.metadata_url", None),
        ("[cfn]\npath = null", "cfn.path", None),
    ],
)
def test_a_value_is_read_as_oslo_reads_it(configured, text, name, value):
    assert configured(text)[name] == value


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("command = s3cret", "line 1 is in no section"),
        ("[heat]\n  password = s3cret", "line 2 is indented"),
        ("[heat]\npassword s3cret", "line 2 must have the form"),
        ("[heat] # s3cret", "line 1: a section's line"),
        ("[heat]\npassword = a$s3cret", r"heat.password has a \$ that names no option: write \$\$"),
        ("[DEFAULT]\ncommand = $cachedir\ncachedir = $command", "leads back to itself"),
        ("[DEFAULT]\nforce = perhaps", "force: 'perhaps' is neither true nor false"),
        ("[DEFAULT]\nsplay = -1", "splay: '-1' is not a duration"),
        ("#" * 2**21, "larger than the limit"),
    ],
    ids=lambda value: value[:30],
)
def test_a_mistake_is_named_without_quoting_a_secret(configured, text, cause):
    with pytest.raises(ConfigError, match=rf"os-collect-config\.conf.*{cause}") as caught:
        configured(text)
    assert "s3cret" not in str(caught.value)


@pytest.mark.parametrize(
    "text", ["[default]\nsplay = 5", "[DEFAULT]\nSplay = 5", "[cfn]\nstack-name = s"]
)
def test_a_misspelling_that_the_original_ignores_is_ignored_with_a_warning(configured, text):
    found = configured(text)
    assert found.values == configured("").values
    assert "line 2 is ignored" in found.warnings[0]


@pytest.mark.parametrize(
    "lines",
    [
        ["ec2", "heat", "local"],
        ['["ec2", "heat", "local"]'] * 2,
        ["EC2 heat,local"],
        ["local", "ec2", "heat", "local"],
    ],
)
def test_collectors_as_servers_have_them(configured, lines):
    text = "[DEFAULT]\n" + "".join(f"collectors = {line}\n" for line in lines)
    assert configured(text).collectors == ["ec2", "heat", "local"]
    assert configured(text, "request").collectors == ["request"]


def test_a_comment_after_a_value_stays_in_it_with_a_warning(configured):
    found = configured("[cfn]\nstack_name = shop  # the old one")
    assert found["cfn.stack_name"] == "shop  # the old one"
    assert "a comment needs a line of its own" in found.warnings[0]


def test_an_unknown_collector_is_refused(configured):
    with pytest.raises(ConfigError, match="the command line: there is no collector nova"):
        _ = configured("", "nova").collectors


def test_files_directories_and_flags_apply_in_order(configured, disk):
    disk.write(f"{CONF}.d/b.conf", "[DEFAULT]\ncommand = b\n[local]\npath = /b")
    disk.write(f"{CONF}.d/a.conf", "[DEFAULT]\ncommand = a")
    disk.write(f"{CONF}.d/z.conf.rpmnew", "[DEFAULT]\ncommand = z")
    named = disk.write("/named", "[DEFAULT]\ncommand = named")
    found = configured("[DEFAULT]\ncommand = main\n[local]\npath = /main", "--local-path=/flag")
    assert (found["command"], found["local.path"]) == ("b", ["/main", "/b", "/flag"])
    assert configured(None, "--config-file", named, "-c", "flag")["command"] == "flag"
    found = configured(None, "-c", "flag", "--config-file", named)
    assert (found["command"], found["local.path"]) == ("named", ["/b"])


def test_a_file_in_the_home_directory_hides_the_one_in_etc(configured, disk):
    disk.write("/root/os-collect-config.conf", "[DEFAULT]\nsplay = 1")
    found = configured("[DEFAULT]\ncommand = etc")
    assert (found["splay"], found["command"]) == (1, None)


def test_a_variable_beats_a_file_but_not_a_flag(configured, monkeypatch):
    monkeypatch.setenv("OS_CFN__STACK_NAME", "variable")
    assert configured("[cfn]\nstack_name = file")["cfn.stack_name"] == "variable"
    assert configured("", "--cfn-stack-name", "flag")["cfn.stack_name"] == "flag"


def test_switches_have_twins_and_flags_may_be_shortened(configured):
    found = configured("[DEFAULT]\none_time = on", "--noone", "--forc", "--cfn-ca_certificate=/c")
    assert (found["one_time"], found["force"], found["cfn.ca_certificate"]) == (False, True, "/c")


@pytest.mark.parametrize("flag", ["--config-file", "--config-dir"])
def test_a_named_place_must_exist(configured, disk, flag):
    with pytest.raises(ConfigError, match="absent"):
        configured("", flag, str(disk("/absent")))
