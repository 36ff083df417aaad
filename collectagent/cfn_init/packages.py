"""The section `packages`. Each manager is asked what it has, and installs only what is missing."""

from __future__ import annotations

import contextlib
import fnmatch
import functools
import os
import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import NamedTuple

import tenacity

from collectagent.cfn_init.build import Build, Finished
from collectagent.cfn_init.downloads import is_url
from collectagent.cfn_init.model import Packages
from collectagent.cfn_init.outcome import InitError
from collectagent.system.log import log

TRIES = 3
PAUSE = 2.0  # Before the second try. It doubles.

_DPKG_FORMAT = r"${Status}|${Package}|${Architecture}|${Version}|${Provides}\n"
_RPM_FORMAT = r"%{NAME}|%{EPOCH}|%{VERSION}|%{RELEASE}|%{ARCH}\n"
# At boot, unattended-upgrades often holds the lock. A rollback needs the version to go down.
_APT_INSTALL = ("-q", "-y", "-o", "DPkg::Lock::Timeout=300", "--allow-downgrades", "install")
_ZYPPER_NOTICES = (102, 103, 106)  # A reboot or a restart is due; a repository was skipped.


class _Need(NamedTuple):
    name: str
    spec: str  # As the manager takes it.
    has: str = ""  # Another version that is installed.
    down: bool = False


def apply(build: Build) -> None:
    for manager, wanted in build.config.packages.items():
        with build.item("packages", manager):
            _MANAGERS[manager](build, manager, wanted)


def _announce(build: Build, manager: str, needs: Sequence[_Need]) -> bool:
    """Whether there is anything to do now."""
    for need in needs:
        why = f"{manager} has {need.has}, not" if need.has else f"{manager} does not have"
        verb = "downgrade" if need.down else "install"
        build.change(need.name, verb, f"{why} {need.spec.partition('?')[0]}", kind=manager)
    return bool(needs) and not build.dry


def _each(wanted: Packages) -> Iterable[tuple[str, str]]:
    return ((name, version) for name, versions in wanted.items() for version in versions or [""])


def _install(
    build: Build, attempt: Callable[[], Finished], refresh: Sequence[str] = ()
) -> Finished:
    """A mirror may be bad for a moment, and a new server's lists are old."""

    def prepare(seconds: float) -> None:
        log.info("the package manager failed, and gets another try")
        build.control.sleep(seconds)
        if refresh:
            build.call(*refresh)

    return tenacity.Retrying(
        retry=tenacity.retry_if_result(lambda finished: not finished.ok),
        stop=tenacity.stop_after_attempt(TRIES),
        wait=tenacity.wait_exponential(PAUSE),
        sleep=prepare,
        retry_error_callback=lambda state: state.outcome and state.outcome.result(),
    )(attempt).require_success()


def _table(answer: Finished, columns: int) -> list[list[str]]:
    rows = (line.split("|") for line in answer.require_success().output.text.splitlines())
    return [row for row in rows if len(row) == columns]


def _apt(build: Build, manager: str, wanted: Packages) -> None:
    installed: dict[str, str] = {}
    answer = build.ask(build.program("dpkg-query"), "-W", "-f", _DPKG_FORMAT)
    for status, name, architecture, version, provides in _table(answer, 5):
        if status.endswith(" installed"):
            installed |= {name: version, f"{name}:{architecture}": version}
            for virtual in re.findall(r"(?:^|, )([^\s,]+)", provides):
                installed.setdefault(virtual, "")
    needs = [
        _Need(name, f"{name}={version}" if version else name, has or "")
        for name, version in _each(wanted)
        if (has := installed.get(name.partition("/")[0])) is None or not _fits(has, version)
    ]
    if _announce(build, manager, needs):
        apt, specs = build.program("apt-get"), [need.spec for need in needs]
        env = {"DEBIAN_FRONTEND": "noninteractive"}
        _install(
            build, lambda: build.call(apt, *_APT_INSTALL, *specs, env=env), [apt, "-q", "update"]
        )


def _fits(installed: str, version: str) -> bool:
    """1.2 stands for 1.2.3-1 too, but not for 1.20."""
    patterns = (version or "*", f"{version}[!0-9]*")
    return any(fnmatch.fnmatchcase(installed, pattern) for pattern in patterns)


def _yum(build: Build, manager: str, wanted: Packages) -> None:
    if not _announce(build, manager, needs := _missing_rpms(build, wanted)):
        return
    if manager == "zypper":
        tool = [build.program("zypper"), "--non-interactive"]
        up, down, refresh = ["install"], ["install", "--oldpackage"], ["refresh"]
    else:
        tool = [build.program(manager, "dnf", "yum"), "-y"]
        up, down, refresh = ["install"], ["downgrade"], ["clean", "metadata"]

    def attempt(verb: Sequence[str], specs: Sequence[str]) -> Finished:
        finished = build.call(*tool, *verb, *specs)
        if not (finished.ok or (manager == "zypper" and finished.result.status in _ZYPPER_NOTICES)):
            return finished
        # yum exits 0 if it has found any one of them. Groups and files have no name to look for.
        still = (need.spec for need in _missing_rpms(build, wanted) if need.spec in specs)
        absent = [spec for spec in still if not re.search(r"^@|^\w+:|\.rpm$", spec)]
        problem = f"did not install {', '.join(absent)}" if absent else ""
        return finished._replace(result=finished.result._replace(problem=problem))

    for verb, downwards in ((up, False), (down, True)):
        if specs := [need.spec for need in needs if need.down == downwards]:
            _install(build, functools.partial(attempt, verb, specs), [*tool, *refresh])


def _missing_rpms(build: Build, wanted: Packages) -> list[_Need]:
    rpm = build.program("rpm")
    spellings: set[str] = set()
    versions: dict[str, list[str]] = {}
    for name, epoch, version, release, arch in _table(
        build.ask(rpm, "-qa", "--qf", _RPM_FORMAT), 5
    ):
        versions.setdefault(name, []).append(f"{version}-{release}")
        spellings |= {name, f"{name}.{arch}"}
        for start in (f"{name}-{version}", f"{name}-{epoch.replace('(none)', '0')}:{version}"):
            spellings |= {start, f"{start}-{release}", f"{start}-{release}.{arch}"}
    needs = []
    for name, choices in wanted.items():
        version = max(choices, key=rpm_order, default="")
        spec = f"{name}-{version}" if version else name
        if spec in spellings or fnmatch.filter(spellings, spec):
            continue
        if version or not build.ask(rpm, "-q", "--whatprovides", name).ok:
            has = max(versions.get(name, []), key=rpm_order, default="")
            needs.append(_Need(name, spec, has, bool(has) and rpm_order(version) < rpm_order(has)))
    return needs


def rpm_order(version: str) -> list[list[tuple[int, int, str]]]:
    """Sorts VERSION or VERSION-RELEASE as RPM does: ~, the end, ^, letters, and then numbers."""

    def rank(piece: str) -> tuple[int, int, str]:
        if piece.isdigit():
            return 4, int(piece[:100]), ""
        return {"~": 0, "": 1, "^": 2}.get(piece, 3), 0, piece

    halves = version.rpartition(":")[2].split("-", 1)
    return [list(map(rank, re.findall(r"[0-9]+|[a-zA-Z]+|[~^]|\Z", half))) for half in halves]


def _rpm(build: Build, manager: str, wanted: Packages) -> None:
    rpm, needs, paths = build.program("rpm"), [], []
    with contextlib.ExitStack() as downloaded:
        for name, path in _each(wanted):
            if not path:
                raise InitError(f"{name} needs the URL or the path of its package")
            if is_url(path):
                path = downloaded.enter_context(build.downloads.named_copy(path))
            answer = build.ask(rpm, "-qp", "--nosignature", "--qf", _RPM_FORMAT, path)
            for package, _, version, release, _ in _table(answer, 5):
                if not build.ask(rpm, "-q", "--quiet", spec := f"{package}-{version}-{release}").ok:
                    needs.append(_Need(name, spec))
                    paths.append(path)
        if _announce(build, manager, needs):
            flags = ("-U", "--quiet", "--nosignature", "--replacepkgs")
            build.call(rpm, *flags, *paths).require_success()


def _python(build: Build, manager: str, wanted: Packages) -> None:
    tool = [build.program("pip3", "pip", "easy_install")]
    installed: dict[str, str] = {}
    if os.path.basename(tool[0]) != "easy_install":
        answer = build.ask(*tool, "list", "--format=freeze", "--disable-pip-version-check")
        rows = (line.partition("==") for line in answer.output.text.splitlines())
        installed = {_project(name): version for name, _, version in rows}
        tool.append("install")
    needs = []
    for name, version in _each(wanted):
        has = installed.get(_project(name), "")
        if is_url(version):
            needs.append(_Need(name, version))
        elif not (has and fnmatch.fnmatch(_release(has), _release(version) or "*")):
            needs.append(_Need(name, f"{name}=={version}" if version else name, has))
    if _announce(build, manager, needs):
        _install(build, lambda: build.call(*tool, *(need.spec for need in needs)))


def _project(name: str) -> str:
    return re.sub(r"[-_.]+", "-", name).lower()


def _release(version: str) -> str:
    return re.sub(r"(\.0)+$", "", version)


def _rubygems(build: Build, manager: str, wanted: Packages) -> None:
    gem = build.program("gem")
    for name, version in _each(wanted):
        exactly = ["-v", f"= {version}"] if version else []
        if build.ask(gem, "list", "-i", f"^{re.escape(name)}$", *exactly).ok:
            continue
        if _announce(build, manager, [_Need(name, f"{name} {version}".strip())]):
            argv = [gem, "install", "-b", "--no-document", name, *exactly]
            _install(build, functools.partial(build.call, *argv))


_MANAGERS: Mapping[str, Callable[[Build, str, Packages], None]] = {
    "rpm": _rpm,
    "apt": _apt,
    **dict.fromkeys(("yum", "dnf", "zypper"), _yum),
    "python": _python,
    "rubygems": _rubygems,
}
