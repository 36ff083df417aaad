"""Builds the single file, the deb and the rpm from one tree: `build.py OUTPUT [FORMAT ...]`."""

import email.utils
import hashlib
import importlib.metadata
import io
import os
import shutil
import subprocess
import sys
import tempfile
import time
import zipfile
from pathlib import Path

import pin
import reference

from collectagent import __version__

HERE = Path(__file__).resolve().parent
PROJECT = HERE.parent
LARGEST_SINGLE_FILE = 2_000_000
# Each format's program, and the Debian package that has it.
TOOLS = {"deb": ("dh", "debhelper"), "rpm": ("rpmbuild", "rpm")}
_NOT_SHIPPED = shutil.ignore_patterns(
    "__pycache__", "*.so", "*.dist-info", "_yaml", "bin", "tests", "examples"
)


def main(output, *formats):
    builders = {"pyz": single_file, "deb": deb, "rpm": rpm}
    formats, output = formats or builders, Path(output).resolve()
    os.umask(0o022)
    os.environ.setdefault("SOURCE_DATE_EPOCH", last_commit_time())
    require_tools(formats)
    output.mkdir(parents=True, exist_ok=True)
    for old in output.glob("collectagent*"):
        if old.suffix[1:] in builders:
            old.unlink()
    with tempfile.TemporaryDirectory() as temporary:
        work = Path(temporary)
        gather(work)
        lay_out(work)
        built = [work / "LICENSES.txt", *(builders[name](work) for name in formats)]
        for path in built:
            shutil.copy(path, output)
        sums = [f"{hashlib.sha256(path.read_bytes()).hexdigest()}  {path.name}\n" for path in built]
    (output / "SHA256SUMS").write_text("".join(sums))
    print(*sums, sep="", end="")


def last_commit_time():
    """Stands for the time of the build, so that one commit always gives the same files."""
    try:
        return run("git", "log", "-1", "--format=%ct", cwd=PROJECT).strip()
    except (OSError, SystemExit):  # It is not a clone.
        return str(int(time.time()))


def require_tools(formats):
    needed = (TOOLS[name] for name in formats if name in TOOLS)
    if missing := [package for program, package in needed if not shutil.which(program)]:
        if os.geteuid() != 0 or not shutil.which("apt-get"):
            sys.exit(f"install {' and '.join(missing)}, or run: make dist FORMATS=pyz")
        run("apt-get", "-qq", "update")
        run("apt-get", "-qq", "install", "--no-install-recommends", *missing)


def gather(work):
    """`code` is what goes on sys.path: the package, and the pinned libraries' pure Python."""
    pip = [sys.executable, "-m", "pip", "install", "-q", "--no-deps", "--no-compile"]
    run(*pip, "--target", work / "libraries", *pin.WHEELS, "-r", pin.PINS)
    shutil.copytree(work / "libraries", work / "code", ignore=_NOT_SHIPPED)
    shutil.copytree(PROJECT / "collectagent", work / "code/collectagent", ignore=_NOT_SHIPPED)
    for path in (work / "code").rglob("*"):
        path.chmod(0o755 if path.is_dir() else 0o644)
    own = f"collectagent {__version__}\n\n{(PROJECT / 'LICENSE').read_text()}"
    put(work / "LICENSES.txt", own + "".join(licences(work / "libraries")))


def licences(directory):
    found = importlib.metadata.distributions(path=[str(directory)])
    for library in sorted(found, key=lambda library: library.metadata["Name"].lower()):
        title = f"{library.metadata['Name']} {library.version}"
        # python-daemon's GPL covers only its build scripts, which are not in its wheel.
        texts = [f for f in library.files if f.name.startswith("LICENSE") and "GPL" not in f.name]
        if not texts:
            sys.exit(f"{title} comes with no licence, so it cannot be shipped")
        for text in texts:
            yield f"\n{'=' * 72}\n{title}\n\n{text.read_text()}"


def single_file(work):
    files = {p.relative_to(work / "code").as_posix(): p for p in (work / "code").rglob("*")}
    files |= {"LICENSES.txt": work / "LICENSES.txt", "__main__.py": HERE / "single_file.py"}
    members = {name: path.read_bytes() for name, path in sorted(files.items()) if path.is_file()}
    build = f"{__version__}-{hashlib.sha256(repr(members).encode()).hexdigest()[:12]}"
    members["__main__.py"] = members["__main__.py"].replace(b"@BUILD@", build.encode())
    # Not zipapp, whose archives have the files' times, and break when the first line changes.
    with zipfile.ZipFile(packed := io.BytesIO(), "w") as archive:
        for name, content in members.items():
            archive.writestr(zipfile.ZipInfo(name), content, zipfile.ZIP_DEFLATED, 9)
    path = put(work / "collectagent.pyz", b"#!/usr/bin/env python3\n" + packed.getvalue(), 0o755)
    if path.stat().st_size >= LARGEST_SINGLE_FILE:
        sys.exit(f"{path.name} has grown to {path.stat().st_size} bytes, which is too many")
    return path


def lay_out(work):
    """`root` is what both packages install."""
    root = work / "root"
    shutil.copytree(work / "code", root / "usr/lib/collectagent")
    put(root / "usr/bin/collectagent", (HERE / "command").read_text(), 0o755)
    for unit in PROJECT.glob("systemd/*.service"):
        text = unit.read_text().replace("/usr/local/bin/", "/usr/bin/")
        put(root / "usr/lib/systemd/system" / unit.name, text)
    for name in ("hooks.d", "health.d", "templates"):
        (root / "etc/collectagent" / name).mkdir(parents=True)
    (root / "var/lib/collectagent").mkdir(0o700, parents=True)
    settings = (PROJECT / "etc/collectagent.yaml").read_text()
    put(root / "etc/collectagent/collectagent.yaml", settings, 0o600)
    share = root / "usr/share"
    put(share / "man/man1/collectagent.1", reference.man_page())
    put(share / "bash-completion/completions/collectagent", reference.completion("bash"))
    for page in [*PROJECT.glob("docs/*"), *PROJECT.glob("etc/examples/*")]:
        put(share / "doc/collectagent" / page.parent.name / page.name, page.read_bytes())
    put(share / "collectagent/alerts.yaml", (PROJECT / "etc/alerts.yaml").read_bytes())


def deb(work):
    source = work / "deb"
    shutil.copytree(HERE / "debian", source / "debian")
    root = shutil.copytree(work / "root", source / "root")
    (root / "lib").mkdir()
    (root / "usr/lib/systemd").rename(root / "lib/systemd")
    put(root / "usr/share/zsh/vendor-completions/_collectagent", reference.completion("zsh"))
    # postinst copies these two. As conffiles, once edited, they would stop an upgrade to ask.
    share = root / "usr/share/collectagent"
    put(share / "needrestart.conf", (PROJECT / "etc/needrestart.conf").read_text())
    (root / "etc/collectagent/collectagent.yaml").rename(share / "collectagent.yaml").chmod(0o644)
    put(root / "usr/share/doc/collectagent/LICENSES.txt", (work / "LICENSES.txt").read_bytes())
    date = email.utils.formatdate(int(os.environ["SOURCE_DATE_EPOCH"])).replace("-0000", "+0000")
    changelog = (source / "debian/changelog").read_text()
    put(source / "debian/changelog", changelog.format(version=__version__, date=date))
    run("make", "-f", "debian/rules", "binary", cwd=source)
    return work / f"collectagent_{__version__}_all.deb"


def rpm(work):
    root = shutil.copytree(work / "root", work / "rpm/root")
    put(root / "usr/share/zsh/site-functions/_collectagent", reference.completion("zsh"))
    put(root / "usr/share/licenses/collectagent/LICENSES.txt", (work / "LICENSES.txt").read_bytes())
    date = time.strftime("%a %b %d %Y", time.gmtime(int(os.environ["SOURCE_DATE_EPOCH"])))
    macros = {"_topdir": root.parent, "_dbpath": work / "rpm/db", "tree": root}
    macros |= {"agent_version": __version__, "date": date}
    defines = [f"--define={name} {value}" for name, value in macros.items()]
    run("rpmbuild", "-bb", "--quiet", *defines, HERE / "collectagent.spec")
    return work / f"rpm/RPMS/noarch/collectagent-{__version__}-1.noarch.rpm"


def put(path, content, mode=0o644):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(content.encode() if isinstance(content, str) else content)
    path.chmod(mode)
    return path


def run(*words, cwd=None):
    env = {**os.environ, "DEBIAN_FRONTEND": "noninteractive", "MAKEFLAGS": ""}
    done = subprocess.run(words, cwd=cwd, env=env, capture_output=True, text=True, check=False)
    if done.returncode:
        sys.exit(f"{' '.join(map(str, words))} failed:\n{done.stdout}{done.stderr}")
    return done.stdout


if __name__ == "__main__":
    main(*sys.argv[1:])
