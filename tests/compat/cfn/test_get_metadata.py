import json

import pytest

from collectagent.compat.cfn import get_metadata

METADATA = {"app": {"v1.2": {"port": 80}, "name": "café", "off": False, "none": None, "l": [1]}}


@pytest.fixture
def run(server, in_process):
    server.sandbox.metadata = METADATA

    return in_process(get_metadata.main)


@pytest.fixture
def on_aws(server):
    return f"-s sandbox -r Config --region eu-west-1 -u {server.aws.url}"


@pytest.fixture
def on_heat(server):
    server.move_to_heat()
    return f"-s sandbox -r Config --credential-file {server.credential_file(server.sandbox.keys)}"


@pytest.mark.parametrize(
    ("key", "printed"),
    [
        ("", json.dumps(METADATA, indent=4)),
        ("app.name", "café"),
        (r"app.v1\.2.port", "80"),
        ("app.'v1.2'.port", "80"),
        ("app.off", "false"),
    ],
)
def test_value_is_printed_as_aws_prints_it(run, on_aws, key, printed):
    assert run(on_aws, "-k", key) == (0, printed + "\n", "")


@pytest.mark.parametrize("key", ["absent", "app.none", "app.l.0", "app.name.caf", "app.*"])
def test_missing_key_exits_1(run, on_aws, key):
    said = f"Error: {key} is not present in the metadata for Config\n"
    assert run(on_aws, "-k", key) == (1, "", said)


def test_resource_without_metadata_exits_1(server, run, on_aws):
    server.aws.details["Bare"] = {}
    assert run(on_aws, "-r", "Bare") == (1, "", "Error: Bare does not specify any metadata\n")


def test_throttling_is_retried_and_a_validation_error_is_not(server, run, on_aws, monkeypatch):
    monkeypatch.setattr("time.sleep", lambda _: None)
    server.aws.throttled = 2
    status, _, said = run(on_aws, "-r", "Web")
    assert (status, len(server.calls)) == (1, 3)
    assert "stack sandbox is in eu-west-1 and has Web" in said


def test_verbose_log_has_no_secret(server, run, on_aws):
    status, _, said = run(on_aws, "-v", "--access-key", server.key, "--secret-key", server.secret)
    assert status == 0
    assert "GET" in said and server.secret not in said


def test_heats_guest_finds_heat_whatever_the_region(run, on_heat):
    assert run(on_heat, "--region", "ap-southeast-1", "-k", "app.name") == (0, "café\n", "")


def test_heats_refusal_is_not_retried(server, run, on_heat):
    status, _, said = run(on_heat, "-r", "Web")
    assert (status, len(server.calls)) == (1, 1)
    assert "Web does not exist yet" in said


def test_heats_stack_is_never_looked_for_on_aws(server, run):
    status, _, said = run("-s arn:openstack:heat::p:stacks/s/1 -r Config")
    assert (status, server.sandbox.requests) == (1, [])
    assert "cfn-metadata-server" in said


def test_heats_dialect_prints_one_line_and_nothing_for_a_missing_key(server, run, on_heat):
    server.speak_heats_dialect()
    assert run(on_heat, "-u", "http://127.0.0.1:1") == (0, json.dumps(METADATA) + "\n", "")
    assert run(on_heat, "-k", "app.name") == (0, '"caf\\u00e9"\n', "")
    assert run(on_heat, "-k", "absent") == (0, "", "")


def test_heats_guest_without_keys_reads_the_newest_file(server, run):
    server.move_to_heat()
    for name in (
        "/var/lib/heat-cfntools/cfn-init-data",
        "/var/cache/heat-cfntools/last_metadata",
        "/var/cache/heat-cfntools/last_metadata_Config",
    ):
        server.write(name, json.dumps({"from": name}))
        assert run("-s sandbox -r Config -k from") == (0, name + "\n", "")
    assert not server.sandbox.requests


def test_missing_flag_exits_1_or_in_heats_dialect_2(server, run):
    assert run("-s sandbox")[0] == 1
    server.speak_heats_dialect()
    assert run("-s sandbox")[0] == 2
