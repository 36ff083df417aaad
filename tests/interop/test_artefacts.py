"""What `make dist` builds: under the distributions' linters, and installed in scratch roots."""

import contextlib
import importlib.metadata
import re
import shutil
import sys
import zipfile

import pytest
from packaging.requirements import Requirement

from collectagent import __version__
from collectagent.cli.main import COMMANDS, DROP_INS
from tests.interop import artefacts, init_repositories
from tests.interop.artefacts import ELEMENT, PROJECT, Files, documented_line
from tests.interop.installing import unguarded
from tests.interop.scratch_root import ScratchRoot

NEXT = "99.0"
SETTINGS = "/etc/collectagent/collectagent.yaml"
DATA = "/var/lib/os-collect-config/local-data/app.json"
UPGRADE = {
    "deb": "dpkg --install /dist/next/*.deb",
    "rpm": "rpm --upgrade /dist/next/*.rpm",
    "pyz": "python3 /dist/next/*.pyz install-service; /usr/local/bin/collectagent restart-service",
}
HOOK = """\
#!/bin/sh -e
echo "began $(collectagent get job)" >> /run/runs
eval "$(collectagent get job)"
echo "ended $(collectagent get job)" >> /run/runs
"""


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    """With a later version in `next`."""
    files = artefacts.built(tmp_path_factory)
    source = tmp_path_factory.mktemp("next")
    for name in ("collectagent", "docs", "etc", "packaging", "systemd"):
        shutil.copytree(PROJECT / name, source / name)
    shutil.copy(PROJECT / "LICENSE", source)
    (source / "collectagent/__init__.py").write_text(f'__version__ = "{NEXT}"\n')
    for name in ("collectagent.yaml", "needrestart.conf"):
        with (source / "etc" / name).open("a") as file:
            file.write("# New in this version.\n")
    build = sys.executable, source / "packaging/build.py", files.directory / "next"
    unguarded("env", f"PYTHONPATH={source}", *build)
    return Files(files.directory, "file:///dist")


@pytest.fixture
def root(files, tmp_path):
    needed = [repositories := init_repositories.built()]
    with contextlib.closing(ScratchRoot(tmp_path, files.directory, needed)) as root:
        root.run(f"rm -rf ~/.rpmdb; rpm --install {repositories}/rpm/system-1-1.noarch.rpm")
        yield root


def install(root, files, kind):
    """And wait until the service has run the hook."""
    root.write("/etc/collectagent/hooks.d/50-job", HOOK, "755")
    root.write(DATA, '{"job": "true"}')
    if kind == "rpm":
        root.run("rpm --install /dist/*.rpm")
        assert not root.holds("systemctl is-active collectagent")
        root.run("systemctl enable --now collectagent")
    else:
        root.run(documented_line(files, kind))
    root.run("collectagent status --wait --timeout 60")


def pinned():
    return re.findall(r"^(\S+)==(\S+)", (PROJECT / "packaging/requirements.txt").read_text(), re.M)


def give_job(root, job):
    root.write(DATA, f'{{"job": "{job}"}}')
    root.run("systemctl reload collectagent")


def test_sums_licences_and_size(files):
    checked = unguarded("sha256sum", "--check", "--strict", "SHA256SUMS", cwd=files.directory)
    assert checked.count(": OK") == 4
    assert files.path("pyz").stat().st_size < 2_000_000
    with zipfile.ZipFile(files.path("pyz")) as archive:
        licences = archive.read("LICENSES.txt").decode().lower()
        assert [name for name in archive.namelist() if name.endswith((".so", ".pyc"))] == []
    assert [name for name, version in pinned() if f"\n{name} {version}\n" not in licences] == []


def test_the_pins_are_what_the_project_asks_for():
    pins = dict(pinned())
    for wanted in map(Requirement, importlib.metadata.requires("collectagent")):
        if not wanted.marker:
            assert pins.get(wanted.name.lower(), "0") in wanted.specifier, "run `make pins`"


def test_a_second_build_gives_the_same_bytes(files, tmp_path):
    again = unguarded(sys.executable, PROJECT / "packaging/build.py", tmp_path)
    assert again == (files.directory / "SHA256SUMS").read_text()


def test_lintian_has_no_unexplained_complaint(files):
    unguarded("lintian", "--fail-on", "error,warning", files.path("deb"))


def test_rpmlint_has_no_unexplained_error(files):
    printed = unguarded(
        "rpmlint", "--rpmlintrc", PROJECT / "packaging/rpmlintrc", files.path("rpm")
    )
    assert "1 packages and 0 specfiles checked; 0 errors" in printed


def test_the_man_page_and_completion_know_every_command(root):
    root.run("dpkg --extract /dist/*.deb /tmp/deb")
    page = root.run("MANWIDTH=500 man --local-file /tmp/deb/usr/share/man/man1/collectagent.1.gz")
    assert [word for word in [*COMMANDS, *DROP_INS, "--unlink", "--once"] if word not in page] == []

    def complete(line):
        script = f"""
            . /tmp/deb/usr/share/bash-completion/completions/collectagent
            COMP_WORDS=({line}) COMP_CWORD={line.count(" ")}
            _shtab_collectagent; echo "${{COMPREPLY[@]}}"
        """
        root.write("/tmp/complete", script)
        return root.run("bash /tmp/complete 2>/dev/null").split()

    assert set(complete('collectagent ""')) >= {*COMMANDS, *DROP_INS}
    assert complete("collectagent status --wa") == ["--wait"]
    assert complete("collectagent install-service --hook etc") == ["etc-hosts"]


@pytest.mark.parametrize("kind", UPGRADE)
@pytest.mark.parametrize("by", ["the hook", "another"])
def test_an_upgrade_in_the_middle_of_a_hook_waits_for_it(root, files, kind, by):
    install(root, files, kind)
    root.run(f"echo 'stop_grace: 0' >> {SETTINGS}")
    job = UPGRADE[kind] if by == "the hook" else ":"
    job += "; touch /run/busy; until [ -e /run/open ]; do sleep .1; done"
    give_job(root, job)
    root.wait_for("test -e /run/busy")
    if by == "another":
        root.run(UPGRADE[kind])
    root.wait_for("systemctl is-active collectagent-restart")
    assert root.run("systemctl is-active collectagent") == "active"
    root.run("touch /run/open")

    root.wait_for(f"grep 'collectagent {NEXT} is running' /run/log")
    root.run("collectagent status --wait --timeout 60")
    assert root.run("cat /run/runs") == f"began true\nended true\nbegan {job}\nended {job}"
    assert root.holds(f"grep stop_grace:.0 {SETTINGS} && systemctl is-enabled collectagent")


@pytest.mark.parametrize("kind", UPGRADE)
def test_removal_stops_it_and_brings_real_tools_back(root, files, kind):
    root.write("/usr/bin/cfn-signal", "#!/bin/sh\necho real\n", "755")
    install(root, files, kind)
    root.run(f"echo '# mine' >> {SETTINGS}; collectagent install-service --link cfn --replace")
    assert "--resource" in root.run("/usr/bin/cfn-signal --help")
    removal = {"deb": "dpkg --remove collectagent", "rpm": "rpm --erase collectagent"}
    root.run(removal.get(kind) or documented_line(files, kind, "remove"))

    assert not root.holds("systemctl is-active collectagent")
    assert root.run("cfn-signal") == "real"
    places = "/usr/bin /usr/lib /usr/local/bin /usr/local/lib /lib/systemd/system /opt/aws/bin"
    assert root.run(f"find {places} -maxdepth 1 -name '*collectagent*' -o -name cfn-hup") == ""
    root.run(f"grep mine {SETTINGS}*; test -s /var/lib/collectagent/state.json")


def test_the_deb_comes_back_after_removal_and_a_purge_leaves_only_hooks(root, files):
    install(root, files, "deb")
    root.run("dpkg --remove collectagent; dpkg --install /dist/*.deb")
    root.wait_for("systemctl is-active collectagent")
    root.run("collectagent status --wait; dpkg --purge collectagent")
    assert root.run("cat /run/runs") == "began true\nended true"
    left = root.run("find /etc /var/lib -path '*collectagent*' ! -type d")
    assert left == "/etc/collectagent/hooks.d/50-job"


# Each is done again before every step, in so far as it can be.
MEDDLING = {
    "edits and volumes": f"""
        echo '# mine' | tee -a {SETTINGS} /etc/needrestart/conf.d/collectagent.conf
        echo 'not Python' > /usr/lib/collectagent/mine.py
        mountpoint /var/lib/collectagent || mount -t tmpfs tmpfs /var/lib/collectagent
        echo secret > /var/lib/collectagent/state.json
        systemctl mask collectagent collectagent-once
    """,
    "deletions": """
        rm -rf /usr/lib/collectagent /usr/bin/collectagent /etc/collectagent /var/lib/collectagent
        rm -f /lib/systemd/system/collectagent*
    """,
}
STEPS = {
    "deb": [UPGRADE["deb"], UPGRADE["deb"], "dpkg -r collectagent", "dpkg -P collectagent"],
    "rpm": [UPGRADE["rpm"], "rpm --reinstall /dist/next/*.rpm", "rpm --erase collectagent"],
}


@pytest.mark.parametrize("kind", STEPS)
@pytest.mark.parametrize("meddling", MEDDLING)
def test_nothing_that_an_administrator_does_stops_a_package(root, kind, meddling):
    root.write(SETTINGS, "# from the image")
    root.run(f"rmdir /run/systemd/system; {'dpkg' if kind == 'deb' else 'rpm'} -i /dist/*.{kind}")
    assert root.run(f"cat {SETTINGS}") == "# from the image"
    for step in STEPS[kind]:
        root.run(f"set +e; {MEDDLING[meddling]}", expect=None)
        root.run(step)
        if "next" in step:
            assert root.run("collectagent --version") == f"collectagent {NEXT}"
    if kind == "deb":
        assert not root.holds(f"test -e {SETTINGS} -o -e /var/lib/collectagent/state.json")


def test_the_command_ignores_another_programs_python(root):
    root.write("/tmp/theirs/json.py", "raise SystemExit('theirs')")
    theirs = "export PYTHONPATH=/tmp/theirs PYTHONHOME=/tmp/theirs"
    root.run(
        f"{theirs}; rmdir /run/systemd/system; dpkg --install /dist/*.deb; collectagent --help"
    )
    assert root.run(f"{theirs}; collectagent --version") == f"collectagent {__version__}"
    assert root.run(f"stat -c %a {SETTINGS}; ls /usr/lib/collectagent/*/__pycache__").startswith(
        "600"
    )


@pytest.mark.parametrize(
    "obstacle",
    [
        "printf '#!/bin/sh\\nexit 101\\n' | install /dev/fd/0 /usr/sbin/policy-rc.d",
        "printf '[Install]\\nWantedBy=multi-user.target' "
        "> /lib/systemd/system/os-collect-config.service; systemctl enable os-collect-config",
    ],
    ids=["policy", "os-collect-config"],
)
def test_the_deb_does_not_start_where_it_is_not_wanted(root, obstacle):
    root.run(obstacle)
    for deb in ("/dist/*.deb", "/dist/next/*.deb"):
        root.run(f"dpkg --install {deb}")
        assert root.run("systemctl is-active collectagent", expect=3) == "inactive"


def test_cfn_hup_is_a_service_until_the_package_goes(root):
    root.write("/etc/cfn/keys", "AWSAccessKeyId=a\nAWSSecretKey=b", "600")
    main = "[main]\nstack=a\nurl=http://127.0.0.1:1/\ncredential-file=/etc/cfn/keys"
    root.write("/etc/cfn/cfn-hup.conf", main)
    root.write("/etc/cfn/hooks.conf", "[a]\ntriggers=post.add\npath=Resources.A\naction=true")
    root.run("dpkg --install /dist/*.deb; collectagent install-service --link cfn")
    root.run("systemctl enable cfn-hup; /etc/init.d/cfn-hup start; service cfn-hup status")
    first = root.run("cat /run/cfn-hup.pid")
    assert root.run("service cfn-hup restart; cat /run/cfn-hup.pid") != first
    root.run("dpkg --remove collectagent")
    assert root.run("find /etc/init.d /etc/systemd /opt/aws /run -name 'cfn-hup*'") == ""


def test_needrestart_reads_the_exemption(root):
    root.run("dpkg --install /dist/*.deb")
    script = """
        our %nrconf; do "/etc/needrestart/conf.d/collectagent.conf";
        my @exempt = grep { !$nrconf{override_rc}{$_} } keys %{$nrconf{override_rc}};
        for my $unit (@ARGV) { print "$unit\\n" if grep { $unit =~ $_ } @exempt }
    """
    assert (
        root.run(f"perl -e '{script}' collectagent.service nginx.service") == "collectagent.service"
    )


def test_the_single_file_serves_a_hook_of_another_user_whatever_the_umask(root):
    hook = """\
#!/usr/bin/env collectagent-python
# collectagent-user: nobody
import subprocess
from collectagent import hook
print(hook.current().get("job"), subprocess.getoutput("id -un; collectagent get job").split())
"""
    root.write("/etc/collectagent/hooks.d/50-job", hook, "755")
    root.write(DATA, '{"job": "some"}')
    root.run("install -m 600 /dist/*.pyz /tmp/private")
    for umask in ("077", "0"):
        printed = root.run(f"umask {umask}; python3 /tmp/private --once --force")
        assert "some ['nobody', 'some']" in printed
    assert root.run("find /usr/local/lib/collectagent -perm /022") == ""


@pytest.mark.parametrize(
    "spoil",
    [
        "chmod 777 {}",
        "chown nobody {}",
        "mount -t tmpfs -o noexec,mode=755 tmpfs {}",
        "mount -t tmpfs -o ro,mode=755 tmpfs {}",
    ],
)
def test_the_single_file_unpacks_only_where_it_is_safe(root, spoil):
    *places, last = "/usr/local/lib", "/var/cache", "/tmp/home/.cache"
    command = "HOME=/tmp/home /dist/collectagent.pyz --version"
    root.run(f"mkdir -p {last}")
    for place, next_place in zip(places, [*places[1:], last]):
        root.run(spoil.format(place))
        assert root.run(command) == f"collectagent {__version__}"
        root.run(f"test ! -e {place}/collectagent -o {place} = /var/cache")
        root.run(f"test -x {next_place}/collectagent/*/single-file/collectagent")
    root.run(spoil.format(last))
    assert "set XDG_CACHE_HOME" in root.run(command, expect=2)


def test_first_runs_at_one_time_share_one_directory(root):
    printed = root.run("for _ in 1 2 3 4; do /dist/collectagent.pyz --version & done; wait")
    assert printed.splitlines() == [f"collectagent {__version__}"] * 4
    assert len(root.run("ls -A /usr/local/lib/collectagent").split()) == 1


def test_the_single_file_has_all_that_any_command_imports(root):
    for name in [*COMMANDS, *DROP_INS]:
        printed = root.run(f"python3 -S /dist/collectagent.pyz {name} --help")
        assert printed.lower().startswith("usage"), printed


def test_an_old_python_is_named(root):
    old = "import runpy, sys; sys.version_info = 3, 6; runpy.run_path('/dist/collectagent.pyz')"
    assert "3.9 or newer is needed" in root.run(f'python3 -c "{old}"', expect=2)


@pytest.mark.parametrize("kind", UPGRADE)
def test_the_elements_scripts_install_it(root, files, kind):
    for script in ELEMENT.glob("*.d/*"):
        root.write(f"/tmp/{script.parent.name}", script.read_text(), "755")
    root.write("/tmp/given/hooks.d/50-job", HOOK, "775")
    root.write("/tmp/given/collectagent.yaml", "polling_interval: 7", "664")
    root.write(DATA, '{"job": "true"}')
    root.run(f"""
        chown -R nobody /tmp/given; rmdir /run/systemd/system
        export DIB_COLLECTAGENT_FILE=/dist/{files.path(kind).name} DIB_COLLECTAGENT_ETC=/tmp/given
        export DIB_COLLECTAGENT_OPTIONS='--link os' DIB_COLLECTAGENT_UNIT=collectagent-once
        TMP_HOOKS_PATH=/tmp/in_target.d /tmp/extra-data.d
        /tmp/install.d
    """)
    enabled = root.run("systemctl is-enabled collectagent collectagent-once")
    assert enabled.split() == ["disabled", "enabled"]
    assert (
        root.run(f"stat -c '%a %U' {SETTINGS}; cat {SETTINGS}") == "600 root\npolling_interval: 7"
    )
    root.run("systemctl daemon-reload; systemctl start collectagent-once; os-apply-config --help")
    assert root.run("cat /run/runs") == "began true\nended true"
