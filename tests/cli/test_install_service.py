import hashlib
import os
import subprocess
from pathlib import Path

import pytest

from collectagent.cli.main import main
from collectagent.system import log
from collectagent.system.installation import FILES
from tests.harness import COMMAND, eventually, is_running

UNIT, ONCE = (
    "etc/systemd/system/collectagent.service",
    "etc/systemd/system/collectagent-once.service",
)
HUP_UNIT = "etc/systemd/system/cfn-hup.service"
SETTINGS = "etc/collectagent/collectagent.yaml"


@pytest.fixture
def image(tmp_path):
    return tmp_path / "image"


@pytest.fixture
def install(image, capfd, monkeypatch):
    """In this process, for speed. Returns all that it printed."""
    monkeypatch.setattr(log, "set_up", lambda verbose: None)

    def run(*words, expect=0, command="/opt/ca/bin/collectagent"):
        status = main(["install-service", "--root", str(image), "--command", command, *words])
        printed = "".join(capfd.readouterr())
        assert status == expect, printed
        return printed

    return run


def put(path, text):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text)


def tree(root):
    return {path: (path.lstat().st_ino, path.lstat().st_mtime_ns) for path in root.rglob("*")}


def test_the_real_command_installs_itself_and_what_it_installs_works(bare_server, sandbox):
    printed = bare_server.run(
        "install-service", "--hook", "etc-hosts", "--link", "all", umask=0
    ).stdout
    assert f"ExecStart={Path(COMMAND).resolve()}\n" in bare_server.path(UNIT).read_text()
    assert "  systemctl enable --now collectagent\n" in printed
    assert bare_server.state.stat().st_mode & 0o777 == 0o700
    assert bare_server.path(SETTINGS).stat().st_mode & 0o777 == 0o600
    sandbox.metadata = {"hosts": {"db": "10.0.0.5"}}
    bare_server.boot(sandbox.block())
    bare_server.once()
    assert "10.0.0.5 db\n" in bare_server.path("/etc/hosts").read_text()
    link = bare_server.path("/usr/local/bin/os-refresh-config")
    assert "post-configure" in bare_server.run("--print-phases", command=link).stdout


def test_a_dry_run_names_what_a_real_one_does_and_a_second_changes_nothing(install, image):
    words = "--hook", "restart-units", "--link", "cfn"
    foretold = install("--dry-run", *words)
    assert not image.exists()
    assert install(*words).startswith(foretold.replace("would ", ""))
    before = tree(image)
    assert "create" not in install(*words)
    assert tree(image) == before


def test_options_and_settings_reach_the_units_as_text(install, image):
    put(image / "etc/my.yaml", "stop_grace: 5m\ntemplates_dir: trees\nstate_dir: /srv/state")
    install("--config", "/etc/my.yaml", "--hooks-dir", '/a "b" $c %d\\', "-v", command="/o p/$%/ca")
    start = r'ExecStart="/o p/$%%/ca" --config /etc/my.yaml --hooks-dir "/a \"b\" $$c %%d\\" -v'
    wanted = {f"{start} --once", "TimeoutStopSec=370", "RequiresMountsFor=/srv/state"}
    assert wanted <= set((image / ONCE).read_text().splitlines())
    assert all((image / name).is_dir() for name in ("etc/trees", "srv/state", 'a "b" $c %d\\'))


def test_its_own_units_are_updated_but_no_edit_is_lost(install, image):
    install("--hook", "etc-hosts", "--hook", "environment-file")
    hooks = image / "etc/collectagent/hooks.d"
    edited = [image / ONCE, image / SETTINGS, hooks / "20-etc-hosts"]
    for path in edited:
        path.write_text(path.read_text() + "# mine\n")
    (hooks / "30-environment-file").rename(hooks / "05-environment-file.disabled")
    printed = install("--hook", "etc-hosts", "--hook", "environment-file", command="/new/ca")
    assert "ExecStart=/new/ca\n" in (image / UNIT).read_text()
    assert all(path.read_text().endswith("# mine\n") for path in edited)
    assert f"keep {image / ONCE} (it differs" in printed
    assert not (hooks / "30-environment-file").exists()


def test_a_remark_above_a_units_checksum_is_an_edit_too(install, image):
    install()
    (image / UNIT).write_text("# mine\n" + (image / UNIT).read_text())
    install(command="/new/ca")
    assert (image / UNIT).read_text().startswith("# mine\n")


def test_a_masked_unit_stays_masked(install, image):
    (image / UNIT).parent.mkdir(parents=True)
    (image / UNIT).symlink_to(os.devnull)
    install()
    assert (image / UNIT).is_symlink()


def test_links_neither_replace_nor_hide_a_real_tool_and_follow_the_command(install, image):
    put(image / "opt/aws/bin/cfn-signal", "real")
    put(image / "usr/bin/os-apply-config", "real")
    (image / "opt/aws/bin/cfn-hup").symlink_to("../apitools/cfn-init/bin/cfn-hup")
    install("--link", "all", expect=2)
    assert "another tool is installed" in install(
        "--link", "all", command="/new/collectagent", expect=2
    )
    links = {p for p in image.rglob("*") if p.is_symlink() and p.readlink().parent == Path("/new")}
    cfn = "cfn-init", "cfn-get-metadata"
    names = *cfn, "os-collect-config", "os-refresh-config", "heat-config-notify"
    wanted = {image / "usr/local/bin" / name for name in names}
    assert links == wanted | {image / "opt/aws/bin" / name for name in cfn}
    assert (image / "opt/aws/bin/cfn-signal").read_text() == "real"


def contents(root):
    found = (path for path in root.rglob("*") if path.is_symlink() or path.is_file())
    return {path: path.readlink() if path.is_symlink() else path.read_bytes() for path in found}


def test_the_switch_from_real_tools_is_offered_and_can_be_undone(install, image):
    put(image / "usr/bin/cfn-hup", "real")
    put(image / "etc/init.d/cfn-hup", "the real one's")
    (image / "bin").symlink_to("usr/bin")
    (image / "opt/aws/bin").mkdir(parents=True)
    (image / "opt/aws/bin/cfn-hup").symlink_to("/usr/bin/cfn-hup")
    install()
    before = contents(image)
    for words in (["--dry-run"], []):
        said = install("--link", "cfn", *words, expect=2)
        assert "still answer to cfn-hup: add --replace" in said

    for command in ("/opt/ca/bin/collectagent", "/new/collectagent", "/opt/ca/bin/collectagent"):
        install("--link", "cfn", "--replace", command=command)
        places = ("usr/bin", "usr/local/bin", "opt/aws/bin")
        assert {(image / place / "cfn-hup").readlink() for place in places} == {Path(command)}
    assert not (image / HUP_UNIT).exists()  # It would hide the server's own script.

    assert install("--unlink", "all", command="/another/collectagent") == ""
    install("--unlink", "all")
    assert contents(image) == before


def test_cfn_hup_gets_a_service_where_it_has_none(install, image):
    install("-v", "--link", "cfn")
    start = "ExecStart=/opt/ca/bin/collectagent cfn-hup --foreground"
    assert start in (image / HUP_UNIT).read_text().splitlines()
    assert not (image / "etc/init.d").exists()
    (image / "etc/init.d").mkdir()
    install("--link", "cfn")
    assert os.access(image / "etc/init.d/cfn-hup", os.X_OK)
    install("--unlink", "cfn")
    assert list(image.rglob("*cfn-*")) == []


def test_units_and_links_that_lead_nowhere_are_no_success(bare_server, tmp_path):
    words = "install-service", "--link", "os", "--command", tmp_path / "absent"
    assert "absent does not exist" in bare_server.run(*words, expect=2).stderr


def test_the_init_script_runs_one_daemon_without_systemd(bare_server, sandbox):
    bare_server.path("/etc/init.d").mkdir()
    bare_server.run("install-service", "--link", "cfn")
    cfn = sandbox.block()["cfn"]
    keys = f"AWSAccessKeyId={cfn['access_key_id']}\nAWSSecretKey={cfn['secret_access_key']}\n"
    main = f"stack={cfn['stack_name']}\nurl={cfn['metadata_url']}\n"
    main += f"credential-file={bare_server.write('/etc/cfn/keys', keys, 0o600)}\n"
    bare_server.write("/etc/cfn/cfn-hup.conf", f"[main]\n{main}")
    script, done = bare_server.path("/etc/init.d/cfn-hup"), bare_server.path("/done")
    hook = f"triggers=post.add\npath=Resources.{cfn['path']}.new\n"
    hook += f"action={script} restart && echo $PPID >> {done}\n"
    bare_server.write("/etc/cfn/hooks.conf", f"[a]\n{hook}")

    def service(action, expect=0):
        bare_server.run(action, command=script, expect=expect)
        return int(pid_file.read_text()) if action in ("start", "status") and not expect else None

    pid_file = bare_server.write("/var/run/cfn-hup.pid", f"{os.getpid()}\n")  # Left by a crash.
    service("status", expect=3)
    try:
        first = service("start")
        assert service("start") == service("status") == first != os.getpid()
        eventually((bare_server.state / "cfn-hup/history").exists)
        service("restart")
        assert service("status") != first
        service("stop")
        sandbox.metadata = {"new": 1}  # Its action restarts the daemon that runs it.
        bare_server.run("start", command=script)
        second = eventually(lambda: done.exists() and done.read_text())
        eventually(lambda: not is_running(int(second)))
        eventually(lambda: pid_file.exists() and pid_file.read_text() not in ("", second))
        assert done.read_text() == second
    finally:
        service("stop")
    service("status", expect=3)


def test_a_packages_units_are_not_hidden_unless_they_must_differ(install, image):
    unit = (FILES / "systemd/collectagent.service").read_text().replace("/usr/local/", "/usr/")
    put(image / "lib/systemd/system/collectagent.service", unit)
    install(command="/usr/bin/collectagent")
    assert not (image / UNIT).exists()
    install("--state-dir", "/srv/state", command="/usr/bin/collectagent")
    assert "--state-dir /srv/state" in (image / UNIT).read_text()


def test_a_unit_that_the_first_release_wrote_is_still_known_as_ours(install, image):
    body = "# Written by `collectagent install-service`\n[Service]\nExecStart=/old\n"
    put(image / UNIT, f"# sha256 {hashlib.sha256(body.encode()).hexdigest()}\n{body}")
    assert f"update {image / UNIT}" in install()


def test_health_checks_go_where_the_settings_say(install, image):
    put(image / SETTINGS, "health: {dir: /srv/checks}")
    install("--health", "url-answers")
    assert [path.name for path in (image / "srv/checks").iterdir()] == ["20-url-answers"]


def test_needrestart_is_told_only_where_there_is_apt(install, image):
    assert "/etc/needrestart" not in install()
    (image / "etc/apt").mkdir()
    install()
    assert "override_rc" in (image / "etc/needrestart/conf.d/collectagent.conf").read_text()


def test_shipped_python_does_not_depend_on_the_servers(server, sandbox):
    old = server.write("/old/python3", "#!/bin/sh\necho too old; exit 1\n", 0o755)
    server.env["PATH"] = f"{old.parent}:{os.defpath}"
    server.run("install-service", "--hook", "etc-hosts")
    sandbox.metadata = {"hosts": {"db": "10.0.0.5"}}
    server.once()
    assert "10.0.0.5 db\n" in server.path("/etc/hosts").read_text()
    shipped = [*FILES.glob("hooks/[0-9]*"), *FILES.glob("health/[0-9]*")]
    first_lines = {path.read_text().partition("\n")[0] for path in shipped}
    assert first_lines == {"#!/bin/sh", "#!/usr/bin/env collectagent-python"}


def test_an_images_absolute_symlink_is_not_followed_out_of_it(install, image, tmp_path):
    for directory in (image, tmp_path / "builder"):
        directory.mkdir()
    (image / "opt").symlink_to(tmp_path / "builder")
    assert "outside" in install("--link", "cfn", expect=2)
    assert list(tmp_path.glob("*/*")) == [image / "opt"]


@pytest.mark.parametrize(
    ("words", "complaint"),
    [
        (["--root", ""], "--root must be the name"),
        (["--state-dir", "/a\nExecStartPre=/bin/evil"], "--state-dir must be one line"),
        (["--command", "/o'brien/collectagent"], "name a link to it"),
        (["--hook", "hosts"], "etc-hosts"),
        (["--health", "url"], "url-answers"),
        (["--replace"], "goes with --link"),
        (["--unlink", "cfn", "--link", "os"], "does not go with"),
    ],
)
def test_bad_input_is_explained_and_changes_nothing(install, image, words, complaint):
    assert complaint in install(*words, expect=2)
    assert not image.exists()


def test_only_a_job_for_the_agents_own_unit_is_queued(bare_server):
    real = bare_server.write("/bin/systemctl", '#!/bin/sh\necho "$@"\n', 0o755)
    shim = bare_server.root / "systemctl"
    shim.symlink_to(COMMAND)
    env = {**os.environ, "PATH": f"{shim.parent}:{real.parent}", "COLLECTAGENT_UNIT": "ca"}
    for unit, flags in (("ca.service", "--no-block "), ("cat", "")):
        printed = subprocess.check_output([shim, "restart", unit], env=env, text=True)
        assert printed == f"{flags}restart {unit}\n"
