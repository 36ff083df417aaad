"""Small packages for each manager, in local repositories that are built once and kept."""

import hashlib
import shutil
import subprocess
import sys
import tempfile
import zipfile
from pathlib import Path

from tests.interop.installing import CACHE, install_once

# A package has the file /opt/NAME, which holds its version. These are its further fields.
DEBS = {
    "web": {"1.0": "", "2.0": ""},  # It has a conffile.
    "tool": dict.fromkeys(["1.2-9", "1.2-9+deb12u1", "1.2.3-1", "1.20-1", "1:0.5-1"], ""),
    "app": {version: f"Depends: app-data (= {version})\n" for version in ("1.0", "2.0")},
    "app-data": {"1.0": "Provides: data\n", "2.0": "Provides: data\n"},
    "other": {"1.0": ""},
}
RPMS = {
    "web": {"1.0-1": "", "1.9-1": "", "1.10-1": ""},
    "tool": {"3.0-1": "", "1:2.0-1": "", "2:1.0-1": ""},
    "app": {f"{v}-1": f"Requires(pre): app-data = {v}\nRequires: app-data = {v}" for v in "12"},
    "app-data": {"1-1": "Provides: data", "2-1": "Provides: data"},
    "old": {"1-1": ""},
    "new": {"2-1": "Obsoletes: old < 2"},
    "split": {"2-1": ""},
    "other": {"1-1": "Obsoletes: split < 2"},
}
# Such a script does what the file /run/NAME.SCRIPT says, so that a test can make it go wrong.
SCRIPT = "if [ -e /run/{0} ]; then . /run/{0}; fi\n"
SPEC = """\
Name: {name}
Epoch: {epoch}
Version: {version}
Release: {release}
Summary: A test
License: MIT
BuildArch: noarch
AutoReqProv: no
{fields}
%description
%install
mkdir -p %{{buildroot}}/opt
echo {whole} > %{{buildroot}}/opt/{name}
%pre
{pre}
%post
{post}
%files
/opt/{name}
"""
# Points the managers of a throw-away root at the repositories in $1, and at no others.
SET_UP = r"""
rm -rf /etc/apt/sources.list.d/* /var/lib/apt/lists/* /etc/apt/apt.conf.d/* /etc/dpkg/dpkg.cfg.d/*
rm -rf /etc/yum.repos.d /etc/zypp/repos.d /root/.rpmdb /root/.config/pip /root/.pip /root/.gemrc
mkdir -p /etc/yum.repos.d /etc/zypp/repos.d /etc/dnf/vars /etc/rpm
echo "deb [trusted=yes] file:$1/deb ./" > /etc/apt/sources.list
printf '[test]\nname=test\nbaseurl=file://%s/rpm\ngpgcheck=0\n' "$1" |
    tee /etc/yum.repos.d/test.repo > /etc/zypp/repos.d/test.repo
ln -sf dnf /usr/bin/yum
echo 1 > /etc/dnf/vars/releasever
echo '%_dbpath /var/lib/rpm' > /etc/rpm/macros
rpm --install "$1"/rpm/system-1-1.noarch.rpm
printf ':sources: ["file://%s/gem/"]\n' "$1" > /etc/gemrc
printf '[global]\nno-index = true\nfind-links = %s/python\n' "$1" > /etc/pip.conf
"""
# apt takes seconds to read the list of all that a real machine has.
FEW_DEBS = "dpkg-query --status dpkg | grep -v Depends: > /run/status; cp /run/status /var/lib/dpkg"


def built():
    home = CACHE / f"repositories-{hashlib.sha256(Path(__file__).read_bytes()).hexdigest()[:12]}"
    install_once(home, [sys.executable, "-m", __name__, home])
    return home


def run(*words, cwd=None):
    return subprocess.run(words, cwd=cwd, check=True, stdout=subprocess.PIPE).stdout


def put(path, text, mode=0o644):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text)
    path.chmod(mode)
    return path


def each(packages):
    return [(name, *pair) for name, versions in packages.items() for pair in versions.items()]


def debs(home, work):
    for name, version, fields in each(DEBS):
        tree = work / f"{name}_{version.replace(':', '_')}"
        usual = "Architecture: all\nMaintainer: nobody\nDescription: a test\n"
        put(tree / "DEBIAN/control", f"Package: {name}\nVersion: {version}\n{fields}{usual}")
        put(tree / "opt" / name, f"{version}\n")
        for script in ("preinst", "postinst"):
            put(tree / "DEBIAN" / script, "#!/bin/sh\n" + SCRIPT.format(f"{name}.{script}"), 0o755)
        if name == "web":
            put(tree / "etc/web.conf", f"stock {version}\n")
            put(tree / "DEBIAN/conffiles", "/etc/web.conf\n")
        run("dpkg-deb", "--root-owner-group", "--build", tree, home / f"{tree.name}.deb")
    (home / "Packages").write_bytes(run("dpkg-scanpackages", "--multiversion", ".", cwd=home))


def rpms(home, work):
    # Debian's rpm knows nothing of what dpkg has installed, so a package has to tell it.
    system = "Provides: /bin/sh, findutils, python3 = 3.9"
    for name, whole, fields in [*each(RPMS), ("system", "1-1", system)]:
        epoch, _, rest = whole.rpartition(":")
        version, release = rest.split("-")
        pre, post = (SCRIPT.format(f"{name}.{script}") for script in ("pre", "post"))
        parts = {"name": name, "epoch": epoch or 0, "version": version, "release": release}
        text = SPEC.format(**parts, whole=whole, fields=fields, pre=pre, post=post)
        macros = {"_topdir": work, "_dbpath": work / "db", "__os_install_post": "%{nil}"}
        defines = [f"--define={macro} {value}" for macro, value in macros.items()]
        run("rpmbuild", "-bb", "--quiet", *defines, put(work / "spec", text))
    shutil.copytree(work / "RPMS/noarch", home, dirs_exist_ok=True)
    run("createrepo_c", home)


def gems(home, work):
    (home / "gems").mkdir()
    for name, version in [("a-gem", "1.0"), ("a-gem", "2.0"), ("a-gem", "3.0.rc1"), ("a", "1.0")]:
        fields = f"s.summary = s.author = 'test'; s.files = ['{name}.gemspec']"
        spec = f"Gem::Specification.new('{name}', '{version}') {{ |s| {fields} }}"
        put(work / f"{name}.gemspec", spec)
        output = home / f"gems/{name}-{version}.gem"
        run("gem", "build", f"{name}.gemspec", "--output", output, cwd=work)
    run("gem", "generate_index", "--directory", home)


def wheels(home, _work):
    for version in ("1.0.0", "2.0"):
        with zipfile.ZipFile(home / f"a_lib-{version}-py3-none-any.whl", "w") as wheel:
            info = f"a_lib-{version}.dist-info"
            about = f"Metadata-Version: 2.1\nName: a_lib\nVersion: {version}\nProvides-Extra: more"
            wheel.writestr(f"{info}/METADATA", about)
            wheel.writestr(f"{info}/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true")
            wheel.writestr(f"{info}/RECORD", "")
            wheel.writestr("a_lib.py", f"print('{version}')")


if __name__ == "__main__":
    shutil.rmtree(sys.argv[1], ignore_errors=True)
    for kind, build in {"deb": debs, "rpm": rpms, "gem": gems, "python": wheels}.items():
        (directory := Path(sys.argv[1], kind)).mkdir(parents=True)
        with tempfile.TemporaryDirectory() as temporary:
            build(directory, Path(temporary))
