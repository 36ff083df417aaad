"""Our os-apply-config and the real one, given the same files and arguments."""

import json
import os

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.interop.peers import on_both, seeded

TEMPLATES = "/usr/libexec/os-apply-config/templates"


def outcome(files, *commands, env=None):
    """Each command's status and stdout, and every file under /etc afterwards."""

    def scenario(guest):
        for name, content in files.items():
            guest.write(name, *(content if isinstance(content, tuple) else [content]))
        before = guest.files("/etc")
        runs = [guest.run("os-apply-config", *arguments, env=env) for arguments in commands]
        after = guest.files("/etc")
        changed = {n: after.get(n) for n in {*before, *after} if before.get(n) != after.get(n)}
        return [(run.returncode, run.stdout) for run in runs], changed

    return on_both(scenario)


keys = st.sampled_from(["a", "b", "c-d"])
scalars = st.sampled_from([None, True, False, 0, 7, -1, 1.5, 1e100, "", "x", "<é&'>", "{{a}}\n"])
values = st.recursive(
    scalars, lambda inner: st.lists(inner, max_size=3) | st.dictionaries(keys, inner), max_leaves=8
)
documents = st.dictionaries(keys, values, min_size=2)
names = st.lists(keys | st.just("0"), min_size=1, max_size=2).map(".".join) | keys | st.just(".")
pieces = st.one_of(
    st.sampled_from(["text", " ", "\n", "\r\n", "é", "}}", "{{! c }}", "{{>part}}", "{{>absent}}"]),
    st.builds(
        str.__mod__,
        st.sampled_from(["{{%s}}", "{{{%s}}}", "{{& %s }}", "{{=< >=}}<%s><={{ }}=>"]),
        names,
    ),
)
mustache = st.recursive(
    st.lists(pieces, min_size=1, max_size=5).map("".join),
    lambda inner: st.builds(
        lambda before, kind, name, gap, body: (
            f"{before}{gap}{{{{{kind}{name}}}}}{gap}{body}{gap}{{{{/{name}}}}}{gap}"
        ),
        inner,
        st.sampled_from("##^"),
        names,
        st.sampled_from(["", "\n", "\n  "]),
        inner,
    ),
    max_leaves=5,
)
controls = st.lists(
    st.sampled_from(
        ["mode: 0600", "mode: 0755", "mode: 400", "allow_empty: false", "owner: root", "group: 0"]
    ),
    max_size=3,
).map("\n".join)
entries = st.tuples(mustache | st.just(""), st.none() | controls, st.sampled_from([0, 0, 0o640]))


@seeded(60)
@given(st.lists(documents, min_size=1, max_size=3), st.lists(entries, min_size=6, max_size=10))
def test_generated_trees_render_the_same(layers, tree):
    files = {f"/var/work/{n}.json": json.dumps(layer) for n, layer in enumerate(layers)}
    env = {"OS_CONFIG_FILES": ":".join(files)}
    files["/var/work/part.mustache"] = "part {{a}}\nend\n"
    files[f"{TEMPLATES}/etc/merged"] = ("#!/bin/sh\ncat", 0o755)
    for number, (template, control, existing_mode) in enumerate(tree):
        name = f"/etc/d{number % 2}/{number}.conf"
        files[TEMPLATES + name] = template
        if control is not None:
            files[f"{TEMPLATES}{name}.oac"] = control
        if existing_mode:
            files[name] = ("old", existing_mode)
    real, ours = outcome(files, [], env=env)
    assert ours == real
    assert "merged" in real[1]


queries = st.builds(
    lambda key, kind, default: [f"--key={key}", "--type", kind, *default],
    st.lists(keys | st.sampled_from(["0", "-1"]), min_size=1, max_size=2).map(".".join) | keys,
    st.sampled_from(["default", "int", "raw", "raw"]),
    st.sampled_from([[], ["--key-default", ""], ["--key-default", "a b"]]),
) | st.builds(lambda key: ["--boolean-key", key], keys)


@seeded(25)
@given(documents, st.lists(queries, min_size=4, max_size=4))
def test_generated_queries_get_the_same_answers(document, commands):
    files = {"/var/lib/heat-cfntools/cfn-init-data": json.dumps(document)}
    real, ours = outcome(files, *commands)
    assert ours == real


@pytest.mark.parametrize(
    ("kind", "texts"),
    [
        ("default", ["a_1", "", "a\n", "a\n\n", "a-b", "é"]),
        ("int", ["12", "", "-1", "1.0", "٣"]),
        ("username", ["a-b_1", "", "a.b"]),
        ("netaddress", ["fe80::1/64", "", "a_b"]),
        ("netdevice", ["eth0.1:2", "eth 0"]),
        ("dsn", ["mysql://u:p w@h/db?a=b", "sqlite:////a/b.db", "a://", "a://h?x&y", "h/db"]),
        ("swiftdevices", ["r1z2-h:%PORT%/d,r1z1-1.2:%PORT%/e,", "r1z1-a-b:%PORT%/d", "r1z1-h:1/d"]),
    ],
)
def test_each_type_accepts_the_same_values(kind, texts):
    files = {"/var/work/m": json.dumps({"v": texts})}
    commands = [["-m", "m", "--key", f"v.{n}", "--type", kind] for n in range(len(texts))]
    real, ours = outcome(files, *commands)
    assert ours == real
    assert {status for status, _ in real[0]} == {0, 1}


METADATA = {"/var/work/m": '{"a": {"b": "inner"}, "b": "outer"}'}
X = f"{TEMPLATES}/etc/x"
LIST = "os-collect-config/os_config_files.json"
GOOD = {**METADATA, f"{TEMPLATES}/etc/good": "{{b}}"}
SAME = {
    "the default tree": ({}, "--print-templates"),
    "no tree": (METADATA, "-m m"),
    "other roots": ({**METADATA, "/var/work/t/.x": "{{b}}"}, "-m m --templ t/ -o /etc/out"),
    "subhash": (GOOD, "-m m -s a"),
    "subhash of a string": (GOOD, "-m m -s b"),
    "validation": (GOOD, "-m m --validate"),
    "an unknown flag": (GOOD, "--nonsense"),
    "a missing file": (GOOD, "-m absent m"),
    "an empty file": ({**GOOD, "/var/work/e": ""}, "-m m e"),
    "not an object": ({**GOOD, "/var/work/e": '"text"'}, "-m m e"),
    "the cache's list": ({**GOOD, f"/var/lib/{LIST}": '["m"]'}, ""),
    "the backup's list": ({**GOOD, f"/var/run/{LIST}": '["m"]'}, ""),
    "a named list": ({**GOOD, f"/var/run/{LIST}": '["m"]'}, "--os-config-files absent"),
    "no fallback": ({**GOOD, "/var/lib/cloud/data/cfn-init-data": "["}, "--fallback-metadata"),
    "a stray closing tag": ({**GOOD, X: "{{/a}}"}, "-m m"),
    "a failing program": ({**GOOD, X: ("#!/bin/sh\nexit 3", 0o755)}, "-m m"),
    "a program without #!": ({**GOOD, X: ("echo", 0o755)}, "-m m"),
    "a space after a lone tag": ({**GOOD, X: "{{#b}} \nx\n{{/b}} \n"}, "-m m"),
    "an unknown key": ({**GOOD, X: "", f"{X}.oac": "colour: red"}, "-m m"),
    "an unknown owner": ({**GOOD, X: "", f"{X}.oac": "owner: no-such-user"}, "-m m"),
    "a list for a control file": ({**GOOD, X: "", f"{X}.oac": "[a]"}, "-m m"),
    "both kinds of query": (METADATA, "-m m --key b --boolean-key a"),
}
if os.geteuid() == 0:
    SAME["another owner"] = ({**GOOD, X: "", f"{X}.oac": "owner: nobody\ngroup: 1"}, "-m m")


@pytest.mark.parametrize("case", SAME)
def test_written_cases_end_the_same(case):
    files, arguments = SAME[case]
    real, ours = outcome(files, arguments.split())
    assert ours == real


# The differences that docs/installing.md lists: what each tool leaves in /etc/x, if anything.
DIFFERENT = {
    "an unclosed section": ({X: "lost{{#b}}kept"}, (b"kept", "-rw-r--r--"), None),
    "a byte order mark": ({X: "\ufeffa"}, ("\ufeffa".encode(), "-rw-r--r--"), (b"a", "-rw-r--r--")),
    "a mode in quotes": ({X: "a", f"{X}.oac": "mode: '0600'"}, None, (b"a", "-rw-------")),
    "mode 600": ({X: "a", f"{X}.oac": "mode: 600"}, None, (b"a", "-rw-------")),
    "mode 0": ({X: "", f"{X}.oac": "mode: 0"}, (b"", "-rw-r--r--"), (b"", "----------")),
    "binary output": ({X: ("#!/bin/sh\nprintf '\\377'", 0o755)}, None, (b"\xff", "-rw-r--r--")),
}


@pytest.mark.parametrize("case", DIFFERENT)
def test_documented_differences_are_real(case):
    files, *expected = DIFFERENT[case]
    for (_, changed), wanted in zip(outcome(files, []), expected):
        assert ("x" in changed) == bool(wanted)
        if wanted:
            assert changed["x"][:2] == wanted


def test_only_ours_keeps_every_repeated_metadata_flag():
    files = {**METADATA, "/var/work/n": "{}"}
    real, ours = outcome(files, ["-m", "m", "-m", "n", "--key", "b"])
    assert (real[0], ours[0]) == ([(1, b"")], [(0, b"outer\n")])
