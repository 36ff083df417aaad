"""Rendering a tree: Mustache, programs, and what is never written."""

import os

import pytest

from collectagent.errors import ConfigError, TemplateError
from collectagent.system.log import secrets
from collectagent.templates import changeset
from collectagent.templates.rendered import Rendered
from collectagent.templates.tree import (
    fingerprint,
    missing_keys_in,
    remarks_on,
    render,
    require_trusted_tree,
    validate,
)

DOCUMENT = {
    "text": "<a & 'b'>",
    "yes": True,
    "zero": 0,
    "half": 0.5,
    "nothing": None,
    "map": {"b": 1, "a": [True, None], "é": "é"},
    "hosts": [{"ip": "10.0.0.1"}, {"ip": "10.0.0.2"}],
    "tag": "{{text}}",
}


def contents(directory, document=DOCUMENT, **options):
    files = render(directory, document, directory.parent / "root", **options)
    return {file.name: file.content for file in files}


@pytest.mark.parametrize(
    ("template", "expected"),
    [
        ("{{text}} {{{text}}} {{&text}}", "<a & 'b'> <a & 'b'> <a & 'b'>"),
        ("{{yes}} {{zero}} {{half}} [{{nothing}}{{absent.too}}]", "true 0 0.5 []"),
        ("{{map}}", '{"b": 1, "a": [true, null], "\\u00e9": "\\u00e9"}'),
        ("{{#map}}{{é}}{{/map}}", "é"),
        ("{{#hosts}}\n{{ip}} {{half}}\n{{/hosts}}\n", "10.0.0.1 0.5\n10.0.0.2 0.5\n"),
        ("{{#zero}}set{{/zero}}{{^zero}}unset{{/zero}}", "unset"),
        ("{{! note }}\n{{=<% %>=}}\n{{zero}} <%zero%>", "{{zero}} 0"),
        ("{{tag}}", "{{text}}"),
        ("\ufeff{{#yes}}\r\na\r\n{{/yes}}\r\n", "a\n"),
    ],
)
def test_mustache_has_the_meaning_that_existing_trees_expect(tree, template, expected):
    assert contents(tree({"etc/x": template})) == {"/etc/x": expected.encode()}


@pytest.mark.parametrize(
    ("template", "cause"),
    [
        ("kept\n{{#yes}}\nrest\n", "line 2: the section that opens here is never closed"),
        ("a\nb\n{{/yes}}\n", "line 3: {{/yes}} matches no open section"),
        ("{{#a}}{{/b}}", "line 1: {{/b}} matches no open section"),
        ("{{=<%=}}", "needs two"),
        (b"caf\xe9", "is not UTF-8 text"),
    ],
)
def test_a_broken_template_is_named_with_its_cause(tree, template, cause):
    directory = tree({"etc/good": "x", "etc/bad": template})
    for attempt in (contents, validate):
        with pytest.raises(TemplateError) as caught:
            attempt(directory)
        assert str(directory / "etc/bad") in str(caught.value)
        assert cause in str(caught.value)
        assert caught.value.exit_code == 1


def test_half_a_surrogate_pair_in_metadata_is_an_error(tree):
    with pytest.raises(TemplateError, match="not valid Unicode"):
        contents(tree({"x": "{{a}}"}), {"a": "\ud800"})


def test_rendering_maps_every_file_and_writes_none(tree, tmp_path):
    directory = tree({"etc/.hidden": "a", "etc/a b/c": "b", "etc/a b/c.oac": ""})
    (directory / "etc/link").symlink_to(".hidden")
    assert contents(directory) == {"/etc/.hidden": b"a", "/etc/a b/c": b"b", "/etc/link": b"a"}
    assert not (tmp_path / "root").exists()


def test_a_missing_directory_holds_no_templates(tmp_path):
    assert contents(tmp_path / "absent") == {}
    assert fingerprint(tmp_path / "absent") == ""
    require_trusted_tree(tmp_path / "absent")


def test_a_pipe_in_the_tree_is_refused_and_not_waited_for(tree):
    directory = tree({"a": ""})
    os.mkfifo(directory / "pipe")
    with pytest.raises(TemplateError, match="pipe is neither a file"):
        contents(directory)


def test_partials_come_from_the_top_of_the_tree_and_are_not_rendered(tree):
    directory = tree({"head.mustache": "# {{zero}}\n", "etc/x": "{{>head}}\n{{>absent}}\nend"})
    assert contents(directory) == {"/etc/x": b"# 0\nend"}


def test_a_partial_that_includes_itself_is_an_error(tree):
    with pytest.raises(TemplateError, match="without end"):
        contents(tree({"loop.mustache": "{{>loop}}", "x": "{{>loop}}"}))


def test_a_program_reads_the_document_and_prints_the_file(tree):
    directory = tree({"x": "#!/bin/sh\ncat; echo noise >&2"})
    assert contents(directory, {"b": 1, "a": 2}) == {"/x": b'{"b": 1, "a": 2}'}


def test_a_failing_program_is_reported_with_its_masked_errors_and_none_of_its_output(tree):
    secrets.learn("templates test", {"password": "hunter2!"})
    try:
        with pytest.raises(TemplateError) as caught:
            contents(tree({"x": "#!/bin/sh\necho body; echo bad 'hunter2!' >&2; exit 3"}))
    finally:
        secrets.learn("templates test", {})
    assert str(caught.value).endswith("x exited with status 3: bad ***")


def test_a_program_is_bounded_in_time_and_size(tree):
    with pytest.raises(TemplateError, match="timed out"):
        contents(tree({"x": "#!/bin/sh\nsleep 60"}), timeout=0.1)
    with pytest.raises(TemplateError, match="larger than the limit"):
        contents(tree({"x": "#!/bin/sh\nhead -c 34000000 /dev/zero"}))
    with pytest.raises(TemplateError, match="larger than the limit"):
        contents(tree({"x": "#!/bin/sh\nexec yes"}), timeout=60)


def test_a_mustache_template_with_a_run_bit_is_explained(tree):
    directory = tree({"x": "port={{port}}\n"})
    (directory / "x").chmod(0o755)
    with pytest.raises(TemplateError, match="must not be executable"):
        contents(directory)


def test_validation_runs_nothing(tree, tmp_path):
    validate(tree({"x": f"#!/bin/sh\ntouch {tmp_path}/ran # {{{{#a}}}}"}))
    assert not (tmp_path / "ran").exists()


def test_the_fingerprint_follows_every_kind_of_edit(tree):
    directory = tree({"etc/x": "a"})
    edits = [
        lambda: tree({"etc/x": "ab"}),
        lambda: tree({"etc/x.oac": "mode: 0600"}),
        lambda: (directory / "etc/x").rename(directory / "etc/y"),
        lambda: (directory / "etc/x.oac").unlink(),
    ]
    seen = [fingerprint(directory)]
    assert fingerprint(directory) == seen[0] != ""
    for edit in edits:
        edit()
        seen.append(fingerprint(directory))
    assert len(set(seen)) == len(seen)


@pytest.mark.parametrize("loose", ["", "etc", "etc/x", "etc/x.oac"])
def test_a_tree_that_others_can_write_is_refused(tree, loose):
    directory = tree({"etc/x": "a", "etc/x.oac": ""})
    require_trusted_tree(directory)
    (directory / loose).chmod(0o777)
    with pytest.raises(ConfigError, match="other users can write"):
        require_trusted_tree(directory)


LEFTOVERS = [".x.swp", ".x.swn", "x~", ".bashrc~", "#x#", "x.bak", "x.oac.orig", "x.rpmnew", "._x"]
MEANT = [".bashrc", ".ssh/config", ".gitconfig", ".save", "sw.conf"]


def test_leftovers_are_passed_over_and_named_while_dot_files_render(tree):
    directory = tree({f"etc/{name}": "a" for name in MEANT})
    before = fingerprint(directory)
    tree({f"etc/{name}": b"\xff" for name in LEFTOVERS})
    tree({".git/hooks/update.sample": "#!/bin/sh\nexit 1", "etc.old/x": "a"})
    (directory / ".git").chmod(0o777)
    (directory / "etc/.#x").symlink_to("root@host.1234")
    assert fingerprint(directory) == before
    require_trusted_tree(directory)
    assert set(contents(directory)) == {f"/etc/{name}" for name in MEANT}
    named = {os.path.basename(text.split()[0]) for text in remarks_on(directory)}
    assert named == {*LEFTOVERS, ".git", ".#x", "etc.old"}


def test_a_control_file_shows_that_a_name_like_a_leftovers_is_meant(tree):
    directory = tree({"a.disabled": "a", "a.disabled.oac": "", "b.tmp/c": "c", "b.tmp.oac": ""})
    assert contents(directory) == {"/a.disabled": b"a", "/b.tmp/c": b"c"}
    assert remarks_on(directory) == []


def test_a_linked_directory_is_rendered_watched_and_must_be_trusted(tree, tmp_path):
    directory = tree({"../shared/x": "a", "../shared/x.oac": "", "etc/y": "b"})
    (directory / "opt").symlink_to(tmp_path / "shared")
    assert contents(directory) == {"/etc/y": b"b", "/opt/x": b"a"}
    assert contents(directory, as_original=True) == {"/etc/y": b"b"}
    before = fingerprint(directory)
    (tmp_path / "shared/x").chmod(0o666)
    assert fingerprint(directory) != before
    with pytest.raises(ConfigError, match="other users can write"):
        require_trusted_tree(directory)


@pytest.mark.parametrize("to", [".", "..", "/", "../opt"])
def test_links_that_lead_in_a_circle_are_refused(tree, to):
    directory = tree({"etc/x": "a", "opt/x": "b"})
    (directory / "etc/link").symlink_to(to)
    (directory / "opt/link").symlink_to("../etc")
    assert fingerprint(directory)
    with pytest.raises(TemplateError, match="link is a link to a directory that holds it"):
        contents(directory)


def test_a_directory_that_was_named_or_linked_must_exist(tmp_path):
    (tmp_path / "link").symlink_to("absent")
    for name, required in (("absent", True), ("link", False)):
        assert fingerprint(tmp_path / name, required=required)
        with pytest.raises(TemplateError, match=f"no directory .*/{name}: correct templates_dir"):
            contents(tmp_path / name, required=required)


@pytest.mark.parametrize("name", ["nova", "nova.cnf", "Nova.conf"])
def test_a_misspelt_control_file_fails_and_one_that_is_left_over_is_named(tree, name):
    directory = tree({"etc/nova.conf": "a", f"etc/{name}.oac": "mode: 0600"})
    with pytest.raises(TemplateError, match=r"controls nothing: rename it to nova\.conf\.oac"):
        contents(directory)
    assert contents(directory, as_original=True)
    assert contents(tree({"etc/nova.conf.oac": ""}))
    [stray] = remarks_on(directory)
    assert stray.startswith(f"{directory}/etc/{name}.oac controls nothing")


def test_a_broken_link_for_a_control_file_does_not_mean_the_default_mode(tree):
    directory = tree({"x": "secret"})
    (directory / "x.oac").symlink_to("absent")
    with pytest.raises(TemplateError, match=r"x\.oac is neither a file"):
        contents(directory)


def test_an_owner_that_is_yet_to_be_made_can_be_let_pass(tree):
    directory = tree({"x": "{{a}}", "x.oac": "owner: no-such-user"})
    with pytest.raises(TemplateError, match="on this machine"):
        validate(directory)
    validate(directory, accounts=False)
    assert len(missing_keys_in(directory, {})) == 1


MISSPELT = "{{nothing}}{{#absent}}{{gone}}{{/absent}}\n{{#hosts}}{{pi}}{{/hosts}}\n{{mpa.b}}"


def test_a_missing_key_is_named_once_with_its_line_and_the_nearest_key(tree, tmp_path):
    directory = tree({"x": MISSPELT + "{{>p}}", "p.mustache": "{{qqq}}"})
    [file] = render(directory, DOCUMENT, tmp_path)
    assert file.warnings == (
        f"{directory}/x, line 2: pi is not in the metadata (the nearest key is ip)",
        f"{directory}/x, line 3: mpa.b is not in the metadata (the nearest key is map.b)",
        f"{directory}/p.mustache, line 1: qqq is not in the metadata (nor is any key like it)",
    )
    tree({"program": "#!/bin/sh\nexit 1 # {{a}}"})
    assert missing_keys_in(directory, DOCUMENT) == list(file.warnings)


@pytest.mark.parametrize(
    ("setting", "control", "fails"),
    [
        ("fail", "", True),
        ("warn", "missing_keys: fail", True),
        ("fail", "missing-keys: Warn", False),
    ],
)
def test_a_control_file_overrides_the_setting_for_missing_keys(tree, setting, control, fails):
    directory = tree({"x": MISSPELT, "x.oac": control})
    for attempt in (contents, missing_keys_in):
        if fails:
            with pytest.raises(TemplateError, match=r"line 2: pi .* line 3: mpa\.b"):
                attempt(directory, DOCUMENT, missing_keys=setting)
        else:
            assert attempt(directory, DOCUMENT, missing_keys=setting)


def test_a_missing_partial_fails_as_a_key_does_and_the_way_out_is_named(tree):
    directory = tree({"x": "{{nothing}}{{#absent}}{{>gone}}{{/absent}}\n{{>haed}}"})
    cause = r"^\S+/x, line 2: there is no partial haed\.mustache[^;]*TripleO.*`missing_keys: warn`$"
    with pytest.raises(TemplateError, match=cause):
        contents(directory, missing_keys="fail")


def test_only_the_first_missing_keys_of_a_tree_cost_a_search(tree, tmp_path):
    directory = tree({name: "".join(f"{{{{k{n}}}}}" for n in range(7)) for name in "abc"})
    rendered = [w for file in render(directory, {}, tmp_path) for w in file.warnings]
    for warnings in (rendered, missing_keys_in(directory, {})):
        assert [warning.endswith(")") for warning in warnings] == [True] * 10 + [False] * 11


WITH_SECRETS = {
    "db": {"user": "nova", "password": "hunter2!", "url": "mysql://me:other-word@db/"},
    "tokens": ["first-token"],
    "pin_secret": 12,
    "use_password": True,
    "ssh_key": "ssh-ed25519 AAAAC3NzaC1lZDI1NTE5AAAAIGx me@example",
}


@pytest.mark.parametrize(
    ("template", "mode"),
    [
        ("{{db.password}}", 0o640),
        ("{{db}}", 0o640),
        ("{{db.url}}", 0o640),
        ("{{#tokens}}{{.}}{{/tokens}}", 0o640),
        ("{{pin_secret}}", 0o640),
        ("#!/bin/sh\ncat", 0o640),
        ("#!/bin/sh\necho nova", 0o644),
        ("{{db.user}} {{use_password}} {{ssh_key}} {{absent_key}} ssl_key=/etc/x", 0o644),
    ],
)
def test_a_new_file_with_a_secret_is_closed_to_others(tree, tmp_path, template, mode):
    [file] = render(tree({"x": template}), WITH_SECRETS, tmp_path / "root")
    assert Rendered.from_json(file.to_json()).access()[0] == mode


def test_an_old_file_a_stated_mode_and_a_closed_directory_need_no_closing(tree, tmp_path):
    names = ["closed/a/x", "new", "old", "stated"]
    directory = tree({**dict.fromkeys(names, "{{db.password}}"), "stated.oac": "mode: 0644"})
    root = tmp_path / "root"
    (root / "closed").mkdir(0o750, parents=True)
    (root / "old").touch(0o644)
    changeset.commit(render(directory, WITH_SECRETS, root), remember=lambda _: None)
    assert [(root / name).stat().st_mode & 0o777 for name in names] == [0o644, 0o640, 0o644, 0o644]
