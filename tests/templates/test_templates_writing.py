"""Control files, and putting a rendered file in place."""

import grp
import hashlib
import os
import pwd
import stat

import pytest

from collectagent.errors import TemplateError
from collectagent.system.log import log
from collectagent.templates import control_file
from tests.templates.writing import write

as_root = pytest.mark.skipif(os.geteuid() != 0, reason="only root can give a file away")
ALIASES = ", ".join(f"&a{n + 1} {{<<: [{f'*a{n}, ' * 9}]}}" for n in range(16))


@pytest.fixture
def warnings(monkeypatch):
    said = []
    monkeypatch.setattr(log, "warning", lambda text, *values: said.append(text % values))
    return said


def mode_of(path):
    return stat.S_IMODE(path.lstat().st_mode)


def test_a_new_file_is_0644_whatever_the_umask(rendered, tmp_path):
    file = rendered()
    assert (file.name, file.target, file.difference()) == ("/etc/x", tmp_path / "root/etc/x", "new")
    earlier = os.umask(0)
    try:
        write(file)
    finally:
        os.umask(earlier)
    assert (file.target.read_text(), mode_of(file.target)) == ("new", 0o644)
    assert mode_of(file.target.parent) == 0o755
    assert file.difference() == ""


def test_an_existing_file_keeps_its_mode_unless_the_control_file_sets_one(rendered):
    write(rendered("old", "mode: 0640"))
    file = rendered("new")
    assert file.difference() == "content"
    write(file)
    assert mode_of(file.target) == 0o640
    assert rendered("new", "mode: 0600").difference() == "mode 0640 to 0600"
    assert rendered("NEW", "mode: 0600").difference() == "content, mode 0640 to 0600"


@pytest.mark.parametrize(
    ("control", "mode"),
    [
        ("mode: 0600", 0o600),
        ("mode: 0", 0),
        ('mode: "0600"', 0o600),
        ("mode: '640'", 0o640),
        ("mode: 0o600", 0o600),
        ("mode: '000644'", 0o644),
        ("mode: 000644", 0o644),
        ("mode: '100755'", 0o755),
        ("mode: 600", 0o600),
        ("mode: '400'", 0o400),
        ("mode: '44'", 0o044),
        ("mode: 2750", 0o2750),
        ("mode: 04755", 0o4755),
        ("mode: 384", 0o600),
        *((f"mode: {digits}", int(digits, 8)) for digits in ("400", "440", "444", "500")),
        *((f"mode: {mode}", mode) for mode in (0o400, 0o440, 0o640, 0o644, 0o700, 0o755)),
        ("mode: 0755\nmode: 0600", 0o600),
        ("\ufeff# secret\r\n\r\nMode: 0600  \r\n", 0o600),
    ],
)
def test_a_mode_is_read_as_it_was_meant(rendered, warnings, control, mode):
    file = rendered(control=control)
    write(file)
    assert (mode_of(file.target), warnings) == (mode, [])


def test_for_the_drop_in_a_bare_mode_stays_decimal_with_a_warning(tree, warnings):
    path = tree({"x.oac": "mode: 400"}) / "x.oac"
    assert control_file.read(path, as_original=True).mode == 0o620
    assert "mode 400 is decimal, and gives 0620" in warnings[0]


@pytest.mark.parametrize(
    ("control", "cause"),
    [
        ("mode: 511", "write 0511 for the one, or 0777 for the other"),
        ("mode: 404", "may be octal or decimal"),
        ("mode: 0648", "from 0000 to 7777"),
        ("mode: 017777", "from 0000 to 7777"),
        ("mode: -1", "from 0000 to 7777"),
        ("mode: true", "from 0000 to 7777"),
        ("mode: '120644'", "asks for a symlink"),
        ("mode: !!bool x", "from 0000 to 7777"),
        ("mode: !!int ''", "from 0000 to 7777"),
        ("mode: !!timestamp x", "from 0000 to 7777"),
        ("mode: !!int [1]", "must be text"),
        ("mode:", "must be text"),
        ("[a]: 1", "lines of the form"),
        (f"mode: [&a0 {{x: y}}, {ALIASES}]", "must be text"),
        (f"validate: [&a0 x, {ALIASES}]", "must be text"),
        ("validate: cat %s | grep x", "no shell runs it"),
        ("validate: sh -c 'cat %s", "never closed"),
        ("write: over", "not one of replace, in-place"),
        ("missing_keys: no", "not one of warn, fail"),
        ("mode:0600", "lines of the form"),
        ("body: x", "there is no key body"),
        ("allow_empty: maybe", "neither true nor false"),
        ("owner: no-such-user", "there is no user no-such-user.*collectagent-stage: prepare"),
        ("group: 99999999999999999999", "there is no group"),
        ("owner: [root]", "must be text"),
        ("mode: 0600\n\towner: root", "line 2: not valid YAML"),
        ("#" * 70_000, "larger than the limit"),
    ],
    ids=lambda value: value[:20],
)
def test_a_bad_control_file_is_named_with_its_cause(rendered, control, cause):
    with pytest.raises(TemplateError, match=rf"x\.oac.*{cause}"):
        rendered(control=control)


def test_a_control_file_without_a_template_gets_a_warning(rendered, warnings, tmp_path):
    rendered()
    (tmp_path / "templates/etc/y.oac").write_text("mode: 0600")
    rendered()
    assert "y.oac controls nothing" in warnings[0]


@as_root
@pytest.mark.parametrize("spelling", ["{name}", "{id}", "'{id}'"])
def test_an_owner_is_a_name_or_an_id_and_is_kept_afterwards(rendered, spelling):
    user = pwd.getpwnam("nobody")
    owner = spelling.format(name=user.pw_name, id=user.pw_uid)
    group = spelling.format(name=grp.getgrgid(user.pw_gid).gr_name, id=user.pw_gid)
    write(rendered())
    file = rendered(control=f"owner: {owner}\ngroup: {group}")
    assert file.difference() == f"owner 0 to {user.pw_uid}, group 0 to {user.pw_gid}"
    write(file)
    write(rendered("later"))
    assert (file.target.stat().st_uid, file.target.stat().st_gid) == (user.pw_uid, user.pw_gid)


def test_an_empty_file_is_removed_only_when_the_control_file_says_so(rendered):
    assert rendered("\n", "allow_empty: false").content == b"\n"
    write(rendered(""))
    file = rendered("", "allow_empty: false")
    assert (file.content, file.difference()) == (None, "removed")
    write(file)
    assert not file.target.exists()
    assert file.difference() == ""


def test_a_symlink_is_replaced_and_what_it_named_is_left_alone(rendered, tmp_path):
    file = rendered()
    file.target.parent.mkdir(parents=True)
    (tmp_path / "elsewhere").write_text("old")
    (tmp_path / "elsewhere").chmod(0o600)
    file.target.symlink_to(tmp_path / "elsewhere")
    assert file.difference() == "not a regular file"
    write(file)
    assert (file.target.read_text(), mode_of(file.target)) == ("new", 0o600)
    assert (tmp_path / "elsewhere").read_text() == "old"


def test_the_digest_covers_the_content_and_the_control_file(rendered):
    cases = [("a", ""), ("b", ""), ("a", "mode: 0600"), ("", ""), ("", "allow_empty: no")]
    assert len({rendered(*case).digest for case in cases}) == len(cases)
    assert rendered("a", "# a comment").digest == rendered("a").digest


def test_the_digest_is_the_one_that_stored_states_hold(rendered):
    control = "mode: 0600\nowner: root\nwrite: in-place\nvalidate: cat %s"
    assert rendered("a", control).digest == hashlib.sha256(b"384 0 None\na").hexdigest()
    assert rendered("", "allow_empty: no").digest == hashlib.sha256(b"absent").hexdigest()


def test_a_control_file_loses_its_accounts_and_nothing_else(rendered):
    rest = "mode: 04755\nvalidate: [sh, -n, '%s']\n"
    without = control_file.without_accounts(f"Owner: no-such-user\n{rest}group: 7".encode())
    assert rendered(control=without).attributes == rendered(control=rest).attributes
