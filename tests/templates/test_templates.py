"""Rendering a tree: Mustache, programs, and what is never written."""

import os

import pytest

from collectagent import templates
from collectagent.errors import ConfigError
from collectagent.system.log import secrets
from collectagent.templates import TemplateError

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


@pytest.fixture
def tree(tmp_path):
    def plant(files):
        for name, content in files.items():
            path = tmp_path / "templates" / name
            path.parent.mkdir(0o755, parents=True, exist_ok=True)
            data = content if isinstance(content, bytes) else content.encode()
            path.write_bytes(data)
            path.chmod(0o755 if data.startswith(b"#!") else 0o644)
        return tmp_path / "templates"

    return plant


def contents(directory, document=DOCUMENT, **options):
    files = templates.render(directory, document, directory.parent / "root", **options)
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
    for attempt in (contents, templates.validate):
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
    (directory / "linked-directory").symlink_to("etc")
    assert contents(directory) == {"/etc/.hidden": b"a", "/etc/a b/c": b"b", "/etc/link": b"a"}
    assert not (tmp_path / "root").exists()


def test_a_missing_directory_holds_no_templates(tmp_path):
    assert contents(tmp_path / "absent") == {}
    assert templates.fingerprint(tmp_path / "absent") == ""
    templates.require_trusted_tree(tmp_path / "absent")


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


def test_a_mustache_template_with_a_run_bit_is_explained(tree):
    directory = tree({"x": "port={{port}}\n"})
    (directory / "x").chmod(0o755)
    with pytest.raises(TemplateError, match="must not be executable"):
        contents(directory)


def test_validation_runs_nothing(tree, tmp_path):
    templates.validate(tree({"x": f"#!/bin/sh\ntouch {tmp_path}/ran # {{{{#a}}}}"}))
    assert not (tmp_path / "ran").exists()


def test_the_fingerprint_follows_every_kind_of_edit(tree):
    directory = tree({"etc/x": "a"})
    edits = [
        lambda: tree({"etc/x": "ab"}),
        lambda: tree({"etc/x.oac": "mode: 0600"}),
        lambda: (directory / "etc/x").rename(directory / "etc/y"),
        lambda: (directory / "etc/x.oac").unlink(),
    ]
    seen = [templates.fingerprint(directory)]
    assert templates.fingerprint(directory) == seen[0] != ""
    for edit in edits:
        edit()
        seen.append(templates.fingerprint(directory))
    assert len(set(seen)) == len(seen)


@pytest.mark.parametrize("loose", ["", "etc", "etc/x", "etc/x.oac"])
def test_a_tree_that_others_can_write_is_refused(tree, loose):
    directory = tree({"etc/x": "a", "etc/x.oac": ""})
    templates.require_trusted_tree(directory)
    (directory / loose).chmod(0o777)
    with pytest.raises(ConfigError, match="other users can write"):
        templates.require_trusted_tree(directory)
