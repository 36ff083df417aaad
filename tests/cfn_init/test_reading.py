import contextlib
import copy

import pytest

from collectagent.cfn_init import AUTHENTICATION_KEY, INIT_KEY, InitError, warnings_for
from collectagent.cfn_init.engine import configs_in
from collectagent.cfn_init.reading import Entry


def order(sets, *asked):
    init = {"a": {}, "b": {}, "config": {}, "configSets": sets}
    return configs_in(Entry(init, INIT_KEY), asked or ["default"])


def test_sets_are_flattened_in_order_and_repeats_stay():
    sets = {"one": "a", "two": [{"ConfigSet": "one"}, ["b", ["a"]]], "three": {"ConfigSet": "two"}}
    assert order(sets, "three", "one") == ["a", "b", "a", "a"]


def test_without_sets_only_config_runs():
    assert order(None) == ["config"]
    assert configs_in(Entry({"other": {}}, INIT_KEY), ["default"]) == []


@pytest.mark.parametrize(
    ("sets", "problem"),
    [
        ({"install": "a"}, "no config set default: there is only install"),
        ({"Default": "a"}, "did you mean Default"),
        ({"default": "a", "unused": "confg"}, "unused: there is no config confg: did you mean"),
        ({"default": "a", "x": {"ConfigSet": "y"}, "y": {"ConfigSet": "x"}}, "x > y > x"),
        ({"default": {"configset": "a"}}, '"ConfigSet": NAME'),
        ({"0": "a", **{str(n + 1): [{"ConfigSet": str(n)}] * 2 for n in range(40)}}, "1000 conf"),
        ({str(n): {"ConfigSet": str(n + 1)} for n in range(2000)}, "nest deeper"),
    ],
)
def test_a_bad_set_is_named(sets, problem):
    with pytest.raises(InitError, match=problem):
        order(sets)


@pytest.mark.parametrize(
    ("config", "problem"),
    [
        ({"files": {"/f": {"content": "", "mode": 420}}}, "files: /f: mode must be in quotes"),
        ({"files": {"/f": {"content": "", "mode": "rw-"}}}, "must be octal"),
        ({"files": {"f": {"content": ""}}}, "absolute"),
        ({"files": {"/f": {}}}, "needs content or a source"),
        ({"files": {"/f": {"mode": "120777"}}}, "needs its target"),
        ({"files": {"/f": {"content": "abcde", "encoding": "base64"}}}, "not valid base64"),
        ({"files": ["/f"]}, "files must be a map"),
        ({"commands": {"c": {"test": "true"}}}, "c needs a command"),
        ({"commands": {"c": {"command": "a\0"}}}, "NUL"),
        ({"users": {"u": {"uid": "ten"}}}, "whole number"),
        ({"users": {"--help": {}}}, "dash"),
        ({"packages": {"apt": {"--purge": []}}}, "dash"),
        ({"services": {"systemd": {"*": {}}}}, "not the name of a service"),
    ],
)
def test_a_mistake_in_a_later_config_is_found_before_anything_changes(machine, config, problem):
    first = {"files": {"/first": {"content": "x"}}}
    with pytest.raises(InitError, match=f"^second: .*{problem}"):
        machine.apply_init(
            {"configSets": {"default": ["a", "second"]}, "a": first, "second": config}
        )
    assert not machine.path("/first").exists()


@pytest.mark.parametrize(
    ("config", "warning"),
    [
        ({"Files": {}}, "did you mean files?"),
        ({"packages": {"yun": {}}}, "package manager, and is passed over: did you mean yum?"),
        ({"packages": {"apt": {"a": 1.10}}}, "put it in quotes"),
        ({"services": {"sysv": {}}}, "did you mean sysvinit?"),
        ({"services": {"systemd": {"s": {"enabled": "on"}}}}, "counts as false"),
        ({"services": {"systemd": {"s": {"files": ["/f"]}}}}, "never restart for /f"),
        ({"commands": {"c": {"command": "x", "ignoreerrors": 1}}}, "did you mean ignoreErrors?"),
        ({"files": {"/f": {"content": "", "encoding": "Base64"}}}, "did you mean base64?"),
        ({"files": {"/f": {"content": {"port": "80"}}}}, "content as one string"),
        ({"files": {"/f": {"source": "x", "authentication": "s3"}}}, "did you mean S3?"),
        ({"files": {"/bad": {}, "/f": {"content": "", "onwer": ""}}}, "did you mean owner?"),
    ],
)
def test_a_slip_gets_one_warning(config, warning):
    [found] = warnings_for({INIT_KEY: {"c": config}, AUTHENTICATION_KEY: {"S3": {"type": "s3"}}})
    assert found.startswith("c: ") and warning in found


WHOLE = {
    INIT_KEY: {
        "configSets": {"default": ["c", {"ConfigSet": "none"}], "none": []},
        "c": {
            "packages": {"apt": {"a": ["1"]}},
            "groups": {"g": {"gid": "5"}},
            "users": {"u": {"uid": 5, "groups": ["g"], "homeDir": "/h"}},
            "sources": {"/s": "/a.tar"},
            "files": {
                "/f": {"content": "{{a}}", "context": {"a": 1}, "mode": "644", "owner": "u"},
                "/j": {"content": {"80": 80, "a": "b"}},
            },
            "commands": {"c": {"command": ["a"], "env": {"A": 1}, "cwd": "/", "test": "b"}},
            "services": {"sysvinit": {"s": {"enabled": True, "packages": {"apt": ["a"]}}}},
        },
    },
    AUTHENTICATION_KEY: {"l": {"type": "basic", "username": "a", "password": "b", "uris": ["h"]}},
}


def places(value, at=()):
    children = value.items() if isinstance(value, dict) else enumerate(value)
    for key, child in children:
        yield (*at, key)
        if isinstance(child, (dict, list)):
            yield from places(child, (*at, key))


def test_no_value_in_any_place_brings_a_traceback(machine):
    assert warnings_for(WHOLE) == []
    for *parents, last in places(WHOLE):
        for odd in (None, 7, "", "x\ud800", [[]], {"a": {"b": []}}):
            parent = metadata = copy.deepcopy(WHOLE)
            for key in parents:
                parent = parent[key]
            parent[last] = odd
            warnings_for(metadata)
            machine.logins = metadata[AUTHENTICATION_KEY]
            with contextlib.suppress(InitError):
                machine.apply_init(metadata[INIT_KEY], dry=True)
