"""Our os-collect-config and the real one, polling the same metadata."""

import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.compat.os_tools.old_server import CACHE, CONF, ini
from tests.fakes import Sandbox
from tests.fakes.messages import Reply
from tests.interop.peers import on_both, seeded

BOOT = "/var/lib/heat-cfntools/cfn-init-data"
BACKUP = "/var/run/os-collect-config"
COMMAND = 'echo "$$PWD $$OS_CONFIG_FILES" >> calls; exit $(cat status 2>/dev/null)'


def one_pass(guest, *arguments):
    """Everything that a pass leaves for a script or a caller to see."""
    done = guest.run("os-collect-config", "--one-time", *arguments)
    backup = {name: file for name, file in guest.files(BACKUP).items() if "/" not in name}
    return done.returncode, guest.files("/var/work"), guest.files(CACHE), backup


def printed(guest, *arguments):
    done = guest.run("os-collect-config", *arguments)
    return done.returncode, done.stdout.decode()


def quiet_ini(block):
    """The real one logs to stdout unless it is told not to."""
    return ini(block, COMMAND, use_stderr="true")


keys = st.sampled_from(["z", "a", "é", "m.n"])
values = st.recursive(
    st.sampled_from([None, 2, -1.5, "", "text", "ü\n"]),
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(keys, inner, max_size=3),
    max_leaves=5,
)
maps = st.dictionaries(keys, values, max_size=3)
groups = st.sampled_from(
    [{}, *({"group": g} for g in ("script", "os-apply-config", "Heat::Ungrouped"))]
)
deployments = st.dictionaries(
    st.sampled_from(["web", "10 db", "é.x"]), st.tuples(groups, maps | st.just("")), min_size=1
).map(
    lambda found: [{"name": n, "config": config, **group} for n, (group, config) in found.items()]
)
local_files = st.dictionaries(st.sampled_from(["b.json", "A", "_c.bak", ".hidden"]), values)


@seeded(16)
@given(
    st.sampled_from(["cfn", "request"]),
    st.permutations(["heat_local", "local", "remote"]),
    st.tuples(maps, maps, deployments, local_files),
    st.lists(st.tuples(st.booleans(), st.sampled_from([0, 0, 7])), min_size=2, max_size=2),
)
def test_generated_metadata_leaves_the_same_files_pass_after_pass(transport, order, data, passes):
    boot, remote, listed, local = data
    with Sandbox() as sandbox:
        collectors = [transport if name == "remote" else name for name in order]
        configuration = quiet_ini({**sandbox.block(transport), "collectors": collectors})

        def scenario(guest):
            guest.write(CONF, configuration)
            guest.write(BOOT, json.dumps(boot))
            for name, value in local.items():
                guest.write(f"{CACHE}/local-data/{name}", json.dumps(value))
            sandbox.metadata = {**remote, "deployments": listed}
            seen = [printed(guest, "--print"), one_pass(guest)]
            for number, (changes, status) in enumerate(passes):
                if changes:
                    added = {"name": f"added-{number}", "config": {"z": number}}
                    listed_now = [*sandbox.metadata["deployments"], added]
                    sandbox.metadata = {**remote, "deployments": listed_now}
                guest.write("/var/work/status", str(status))
                seen.append(one_pass(guest))
            return seen

        real, ours = on_both(scenario)
    assert ours == real
    assert f"{transport}.json.last" in real[1][2]


CASES = {
    "an unknown collector": ({}, "nova"),
    "an unknown flag": ({}, "--nonsense local"),
    "a missing file": ({}, "--config-file absent local"),
    "a variable in the command": ({CONF: "[DEFAULT]\ncommand = echo $HOME"}, "local"),
    "no data": ({}, "local heat_local"),
    "no data, forced": ({}, "--force local"),
    "a command killed by a signal": (
        {BOOT: '{"a": 1}', "/var/work/k": "kill -9 $$"},
        "-c .\t./k heat_local",
    ),
    "a collector without settings": ({BOOT: '{"a": 1}'}, "heat cfn zaqar heat_local"),
    "two boot files": (
        {"/var/1": '{"a": {"b": 1}, "c": 1}', "/var/2": "{", "/var/3": '{"a": {"d": 1}}'},
        "--heat_local-path /var/1 --heat_local-path /var/2 --heat_local-path /var/3 heat_local",
    ),
    "two local directories": (
        {"/var/1/b": "1", "/var/2/a": "[]", "/var/2/sub/c": "{}"},
        "--local-path /var/1 --local-path /var/absent --local-path /var/2 local",
    ),
    "a bad local file": (
        {BOOT: '{"a": 1}', f"{CACHE}/local-data/good": "{}", f"{CACHE}/local-data/bad": "{"},
        "heat_local local",
    ),
    "a local file that anyone can write": (
        {BOOT: '{"a": 1}', f"{CACHE}/local-data/a": ("{}", 0o666)},
        "heat_local local",
    ),
    "a local file that a group can write": ({f"{CACHE}/local-data/a": ("{}", 0o664)}, "local"),
}


@pytest.mark.parametrize("case", CASES)
def test_written_cases_end_the_same(case):
    files, arguments = CASES[case]

    def scenario(guest):
        for name, content in {CONF: quiet_ini({}), **files}.items():
            guest.write(name, *(content if isinstance(content, tuple) else [content]))
        status, work, cache, _ = one_pass(guest, *arguments.split(" "))
        return status, work, cache, printed(guest, "--print", *arguments.split(" "))

    real, ours = on_both(scenario)
    assert ours == real


def test_other_deployment_keys_and_the_cache_directory_print_the_same(sandbox):
    sandbox.metadata = {"other": [{"name": "a", "config": {}}], "deployments": "not a list"}
    block = {**sandbox.block("request"), **sandbox.block("cfn"), "collectors": ["local"]}

    def scenario(guest):
        guest.write(CONF, quiet_ini(block))
        options = ("--print --deployment-key other", "--print --cfn-deployment-key other")
        return printed(guest, "--print-cachedir"), [
            printed(guest, *flags.split(), name) for flags in options for name in ("cfn", "request")
        ]

    real, ours = on_both(scenario)
    assert ours == real


def test_the_ec2_listing_is_read_the_same(sandbox):
    served = {"/m/": "id\nkeys/\nzone/", "/m/keys/": "0=mine", "/m/keys/0/": "ssh", "/m/zone/": "a"}
    sandbox.intercept = lambda request, _: (
        Reply(200, served.get(request.path, request.path).encode())
        if request.method == "GET"
        else Reply(405)
    )

    def scenario(guest):
        block = {"collectors": ["ec2"], "ec2": {"metadata_url": f"{sandbox.origin}/m"}}
        guest.write(CONF, quiet_ini(block))
        return one_pass(guest), one_pass(guest)

    real, ours = on_both(scenario)
    assert ours == real
    assert b"/m/keys/0/ssh" in real[0][2]["ec2.json"][0]


def test_only_ours_keeps_a_source_through_an_outage_and_fails_without_one(sandbox):
    def scenario(guest):
        guest.write(CONF, quiet_ini(sandbox.block("request")))
        statuses = []
        for number, is_down in enumerate([True, False, True]):
            guest.write(f"{CACHE}/local-data/n", str(number))
            sandbox.intercept = (lambda *_: Reply(404)) if is_down else None
            statuses.append(one_pass(guest)[0])
        calls = guest.path("/var/work/calls").read_text().splitlines()
        return statuses, ["request.json" in call for call in calls]

    assert on_both(scenario) == [([0, 0, 0], [False, True, False]), ([3, 0, 0], [True, True])]


def test_only_ours_masks_the_commands_output_and_logs_it():
    def scenario(guest):
        guest.write(BOOT, '{"password": "s3cret-word"}')
        done = guest.run(
            "os-collect-config", "--force", "-c", "cat $$OS_CONFIG_FILES", "heat_local"
        )
        return b"s3cret-word" in done.stdout + done.stderr, b'"password": "***"' in done.stderr

    assert on_both(scenario) == [(True, False), (False, True)]
