"""os-apply-config: which metadata it reads, its key queries, and what it writes."""

import functools
import os

import pytest

from collectagent.compat.os_tools import apply

TEMPLATES = "/usr/libexec/os-apply-config/templates"
METADATA = {
    "word": "abc_1",
    "ip": "192.0.2.1/24",
    "port": 0,
    "on": True,
    "off": False,
    "text": "true",
    "nothing": None,
    "list": ["a", {"b": "é"}],
    "dsn": "mysql://nova:s3cret-pw@db/nova?charset=utf8",
    "rings": "r1z1-192.0.2.1:%PORT%/d1,r1z2-192.0.2.2:%PORT%/d1",
}


@pytest.fixture
def tool(call):
    return functools.partial(call, apply.main)


@pytest.fixture
def metadata(disk, monkeypatch):
    monkeypatch.setenv("OS_CONFIG_FILES", disk.write("/m.json", METADATA))


@pytest.mark.parametrize(
    ("arguments", "status", "printed"),
    [
        ("--key word", 0, "abc_1\n"),
        ("--key port --type int", 0, "0\n"),
        ("--key off", 0, "false\n"),
        ("--key list --type raw", 0, '["a", {"b": "\\u00e9"}]\n'),
        ("--key list.-1.b --type raw", 0, "é\n"),
        ("--key ip --type netaddress", 0, "192.0.2.1/24\n"),
        ("--key dsn --type dsn", 0, METADATA["dsn"] + "\n"),
        ("--key rings --type swiftdevices", 0, METADATA["rings"] + "\n"),
        ("--key nothing --key-default a/b", 0, "a/b\n"),
        ("--key word.0 --key-default=", 0, "\n"),
        ("--key word --boolean-key off", 0, "abc_1\n"),
        ("--key list.2", 1, ""),
        ("--key ip --key-default x", 1, ""),
        ("--key absent --type float --key-default 1", 1, ""),
        ("--boolean-key on", 0, ""),
        ("--boolean-key off", 1, ""),
        ("--boolean-key text", 255, ""),
        ("--boolean-key absent", 255, ""),
    ],
)
def test_key_queries(tool, metadata, arguments, status, printed):
    assert tool(*arguments.split())[:2] == (status, printed)


def test_a_value_of_the_wrong_type_is_not_logged(tool, metadata):
    said = tool("--key", "dsn").stderr
    assert "--type raw" in said
    assert "s3cret-pw" not in said


def test_a_long_list_of_devices_is_refused_without_backtracking_for_ever(tool, disk):
    rings = disk.write("/m.json", {"rings": "r1z1-a:%PORT%/d" * 200 + ",,"})
    assert tool("-m", rings, "--key", "rings", "--type", "swiftdevices").status == 1


def test_files_merge_in_order_over_the_boot_data(tool, disk):
    disk.write("/var/lib/heat-cfntools/cfn-init-data", {"a": {"boot": 1, "x": 1}})
    first, second = disk.write("/1", {"a": {"x": 2, "l": [1]}}), disk.write("/2", {"a": {"l": []}})
    query = ("--key", "a", "--type", "raw")
    assert tool("-m", first, "-m", second, *query).stdout == '{"boot": 1, "x": 2, "l": []}\n'
    assert tool("-m", second, "--fallback-metadata", *query).stdout == '{"l": []}\n'


@pytest.mark.parametrize("other", ['""', "null", "[]", '"text"'])
def test_an_object_survives_a_document_that_is_not_one(tool, disk, other):
    files = disk.write("/1", {"a": "kept"}), disk.write("/2", other)
    assert tool("-m", *files, "--key", "a")[:2] == (0, "kept\n")


def test_the_list_of_files_comes_from_the_variable_then_the_cache_then_its_backup(
    tool, disk, monkeypatch
):
    for place in ("run", "lib"):
        listed = [disk.write(f"/{place}.json", {"from": place})]
        disk.write(f"/var/{place}/os-collect-config/os_config_files.json", listed)
        assert tool("--key", "from").stdout == f"{place}\n"
    monkeypatch.setenv("OS_CONFIG_FILES", "")
    assert tool("--key", "from").status == 1


def test_a_missing_file_is_skipped_and_logged(tool, disk):
    outcome = tool("-m", disk("/gone.json"), disk.write("/m", {"a": 1}), "--key", "a")
    assert outcome[:2] == (0, "1\n")
    assert "gone.json" in outcome.stderr


@pytest.mark.parametrize(
    ("flag", "content", "cause"),
    [("-m", "", "not valid JSON"), ("--os-config-files", "{}", "a JSON list of file names")],
)
def test_a_bad_file_is_one_line_and_status_1(tool, disk, flag, content, cause):
    outcome = tool(flag, disk.write("/bad", content), "--boolean-key", "a")
    assert (outcome.status, outcome.stderr.count("\n")) == (1, 1)
    assert cause in outcome.stderr


def test_a_file_is_written_only_when_it_differs(tool, disk, metadata):
    disk.write(f"{TEMPLATES}/etc/x.conf", "{{word}}")
    assert "writing" in tool().stderr
    written = disk("/etc/x.conf").stat()
    assert "writing" not in tool().stderr
    assert disk("/etc/x.conf").stat().st_ino == written.st_ino
    assert disk("/etc/x.conf").read_text() == "abc_1"


def test_one_broken_template_or_validation_writes_nothing(tool, disk, metadata):
    disk.write(f"{TEMPLATES}/etc/a", "{{word}}")
    assert tool("--validate").status == 0
    disk.write(f"{TEMPLATES}/etc/b", "{{#unclosed}}")
    assert tool().status == tool("--validate").status == 1
    assert not disk("/etc").exists()


def test_subhash_and_partials_from_the_current_directory(tool, disk):
    disk.write("/root/head.mustache", "# {{b}}\n")
    disk.write(f"{TEMPLATES}/x", "{{>head}}")
    source = disk.write("/m", {"a": {"b": 1}})
    assert tool("-m", source, "-s", "a.b").status == 1
    assert tool("-m", source, "-s", "a", "-o", "out").status == 0
    assert disk("/root/out/x").read_text() == "# 1\n"


def test_the_older_template_roots_count_only_while_no_newer_one_exists(tool, disk):
    older = ("/opt/stack/os-config-applier/templates", "/opt/stack/os-apply-config/templates")
    for root in (*older, TEMPLATES):
        disk(root).mkdir(parents=True)
        assert tool("--print-templates").stdout == f"{disk(root)}\n"


@pytest.mark.skipif(os.geteuid() != 0, reason="only root logs to /var/log")
def test_root_logs_to_a_file_if_it_can(tool, disk, metadata):
    assert tool().status == 0
    disk("/var/log").mkdir(parents=True)
    tool()
    assert "success" in disk("/var/log/os-apply-config.log").read_text()
