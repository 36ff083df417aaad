"""The section `packages`. Each manager is asked what it has, and installs only what is missing."""

from __future__ import annotations

import contextlib
import fnmatch
import functools
import os
import re
import time
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import NamedTuple

from collectagent.cfn_init.build import Build, Finished
from collectagent.cfn_init.model import InitError, Packages, is_url
from collectagent.system.host import system_path
from collectagent.system.log import log

TRIES = 3
PAUSE = 3.0
LONGEST_WAIT = 600  # For a lock. At a first boot, unattended-upgrades may hold it for minutes.

_DPKG_FORMAT = r"${Status}|${Package}|${Architecture}|${Version}|${Provides}\n"
_RPM_FORMAT = r"%{NAME}|%{EPOCHNUM}|%{VERSION}|%{RELEASE}|%{ARCH}\n"
_KEEP_CONFFILES = ("--force-confdef", "--force-confold")  # `files` may own them.
# The messages below are English. LC_ALL would also choose the locale of a new database.
_ENV = {"DEBIAN_FRONTEND": "noninteractive", "LANGUAGE": "C"}
_LOCKED = re.compile(r"Could not get lock|locked by|transaction lock .*temporarily unavailable")
_OBSOLETE = re.compile(r"Problem: (?:\d+: )?(?:the )?installed \S+ obsoletes '?([^\s']+)")
_ZYPPER_NOTICES = (102, 103, 106)  # A reboot or a restart is due; a repository was skipped.
# What no further try can mend.
_REMEDIES = {
    "Held packages were changed": "a package is held: release it with `apt-mark unhold`",
    "by exclude filtering": "a package is held: take it out of dnf's `exclude` or `versionlock`",
    "remove lock to allow": "a package is held: release it with `zypper removelock`",
    "zypper exited with status 107": "a package's own script failed: see /var/log/zypp/history",
    "externally-managed-environment": (
        "pip may not change this system's Python (PEP 668): install the distribution's package, "
        "make a virtual environment in a command, or set break-system-packages in /etc/pip.conf"
    ),
}


class _Need(NamedTuple):
    name: str
    version: str  # Empty if any will do.
    has: str = ""  # Another version that is installed.


def apply(build: Build) -> None:
    for manager, wanted in build.config.packages.items():
        with build.item("packages", manager):
            _MANAGERS[manager](build, manager, wanted)


def _announce(build: Build, manager: str, needs: Sequence[_Need]) -> bool:
    """Record each need, and return whether there is anything to install now."""
    for name, version, has in needs:
        why = f"{manager} has {has}, not" if has else f"{manager} does not have"
        build.change(name, "install", f"{why} {version.partition('?')[0] or 'it'}", kind=manager)
    return bool(needs) and not build.dry


def _each(wanted: Packages) -> Iterable[tuple[str, str]]:
    return ((name, version) for name, versions in wanted.items() for version in versions or [""])


def _highest(wanted: Packages) -> Iterable[tuple[str, str]]:
    """Only one version can be installed, or each run would swap it for another of the list."""
    return ((name, max(each, key=version_order, default="")) for name, each in wanted.items())


def version_order(version: str) -> list[list[tuple[int, int, str]]]:
    """Sort [EPOCH:]VERSION[-RELEASE] as RPM does: ~, the end, ^, letters, and then numbers."""

    def rank(piece: str) -> tuple[int, int, str]:
        if piece.isdigit():
            return 4, int(piece[:100]), ""
        return {"~": 0, "": 1, "^": 2}.get(piece, 3), 0, piece

    epoch, _, rest = version.rpartition(":")
    parts = [epoch or "0", *rest.split("-", 1)]
    return [list(map(rank, re.findall(r"[0-9]+|[a-zA-Z]+|[~^]|\Z", part))) for part in parts]


def closest(pin: str, versions: Sequence[str]) -> list[str]:
    """Return the versions that a pin stands for, in their order.

    It may leave out the epoch and the revision. Failing that, 1.2 stands for 1.2.3, but not 1.20.
    """
    spellings = {v: [v, v.partition(":")[2] or f"0:{v}"] for v in versions}
    for pattern in [pin, f"{pin}-*"] + [f"{pin}[!0-9]*"] * ("-" not in pin):
        if found := [v for v in versions if fnmatch.filter(spellings[v], pattern)]:
            return found
    return []


def _call(build: Build, *argv: str) -> Finished:
    """Run a manager, and run it again for as long as another program has its lock."""
    end = time.monotonic() + LONGEST_WAIT
    while not (finished := build.call(*argv, env=_ENV)).ok and _LOCKED.search(finished.output.text):
        if time.monotonic() > end:
            raise InitError(f"its lock was not free within {LONGEST_WAIT} s: {finished.error()}")
        build.control.sleep(PAUSE)
    return finished


def _install(build: Build, attempt: Callable[[], Finished], *repairs: Sequence[str]) -> None:
    """A mirror may be bad for a moment, and a new server's lists are old."""
    for tries in range(1, TRIES + 1):
        if (finished := attempt()).ok:
            return
        error = finished.error()
        for words, remedy in _REMEDIES.items():
            if words in f"{error} {finished.output.text}":
                raise InitError(f"{remedy} ({error})")
        if tries == TRIES:
            raise error
        log.info("the package manager failed, and gets another try")
        build.control.sleep(PAUSE * tries)
        for repair in repairs:
            _call(build, *repair)


def _table(answer: Finished, columns: int) -> list[list[str]]:
    rows = (line.split("|") for line in answer.output.text.splitlines())
    return [[cell.strip() for cell in row] for row in rows if len(row) == columns]


def _apt(build: Build, manager: str, wanted: Packages) -> None:
    configure = [build.program("dpkg"), *_KEEP_CONFFILES, "--configure", "--pending"]
    cut_short = any(system_path("/var/lib/dpkg/updates").glob("[0-9]*"))  # It is dpkg's journal.
    if cut_short and build.record(manager, "finish", "an installation has not ended"):
        _call(build, *configure)
    if not _announce(build, manager, needs := _missing_debs(build, wanted)):
        return
    options = (f"-oDpkg::Options::={flag}" for flag in _KEEP_CONFFILES)
    apt = [build.program("apt-get"), "-q", "-y", *options]

    def attempt() -> Finished:
        specs = {name: [*closest(pin, _debs(build, name)), pin][0] for name, pin, _ in needs if pin}
        while True:
            words = [f"{name}={version}" for name, version in specs.items()]
            words += (need.name for need in needs if not need.version)
            finished = _call(build, *apt, "--allow-downgrades", "install", *words)
            # apt takes only the newest version of a dependency, unless it is told another.
            tied = dict(
                re.findall(r"Depends: (\S+) \(= (\S+)\) but \S+ is to", finished.output.text)
            )
            if tied.keys() <= specs.keys():
                break
            specs = tied | specs
        if finished.ok or _missing_debs(build, wanted):
            return finished
        log.warning("only packages that were not asked for have failed: %s", finished.error())
        return finished.with_problem("")

    mend = [*apt, "--fix-broken", "--no-remove", "install"]
    _install(build, attempt, configure, [*apt, "update"], mend)


def _missing_debs(build: Build, wanted: Packages) -> list[_Need]:
    installed: dict[str, str] = {}
    answer = build.ask(build.program("dpkg-query"), "-W", "-f", _DPKG_FORMAT).require_success()
    for status, name, architecture, version, provides in _table(answer, 5):
        if status.endswith(" ok installed"):
            installed |= {name: version, f"{name}:{architecture}": version}
            for virtual in re.findall(r"(?:^|, )([^\s,]+)", provides):
                installed.setdefault(virtual, "")
    needs = []
    for name, pin in _highest(wanted):
        has = installed.get(name.partition("/")[0])
        if has is None or (
            pin not in ("", has) and has not in closest(pin, [has, *_debs(build, name)])
        ):
            needs.append(_Need(name, pin, has or ""))
    return needs


def _debs(build: Build, name: str) -> list[str]:
    """Return the versions that the repositories have, newest first."""
    rows = _table(build.ask(build.program("apt-cache"), "madison", name), 3)
    return [version for _, version, index in rows if not index.endswith("Sources")]


def _yum(build: Build, manager: str, wanted: Packages) -> None:
    """This serves dnf and zypper too. Groups and obsolete names are judged by the result."""
    if needs := _missing_rpms(build, wanted):
        with build.void_unless_changed(_rpms(build, "-a"), lambda: _rpms(build, "-a")):
            if not _announce(build, manager, needs):
                return
            if manager == "zypper":
                tool = [build.program("zypper"), "--non-interactive"]
                _install(build, lambda: _zypper(build, tool, needs), [*tool, "refresh"])
            else:
                tool = [build.program(manager, "dnf", "yum"), "-y"]
                _install(
                    build, lambda: _dnf(build, tool, wanted, needs), [*tool, "clean", "metadata"]
                )


def _zypper(build: Build, tool: Sequence[str], needs: Sequence[_Need]) -> Finished:
    specs = [name for name, pin, _ in needs if not pin]
    for name, pin, _ in needs:
        if pin:  # It takes a pin without an epoch to mean epoch 0.
            found = build.ask(*tool, "--xmlout", "search", "--details", "--match-exact", name)
            editions = re.findall(r'kind="package" edition="([^"]+)"', found.output.text)
            specs.append(f"{name}={[*closest(pin, editions), pin][0]}")
    finished = _call(build, *tool, "install", "--oldpackage", "--allow-downgrade", *specs)
    superseded = set(_OBSOLETE.findall(finished.output.text)).intersection(specs)
    if superseded and (rest := [need for need in needs if need.name not in superseded]):
        return _zypper(build, tool, rest)
    passed = superseded or finished.result.status in _ZYPPER_NOTICES
    return finished.with_problem("") if passed else finished


def _dnf(build: Build, tool: Sequence[str], wanted: Packages, needs: Sequence[_Need]) -> Finished:
    """dnf's `install` goes down as well as up. yum's does not, and passes over unknown names."""
    finished = _call(build, *tool, "install", *map(_nevra, needs))
    if not (finished.ok and (needs := _missing_rpms(build, wanted))):
        return finished
    if older := [_nevra(need) for need in needs if need.has]:
        finished = _call(build, *tool, "downgrade", *older)
    obsolete = build.ask(build.program("rpm"), "-qa", "--qf", "[%{OBSOLETENAME} ]").output.text
    unmet = set(map(_nevra, _missing_rpms(build, wanted))).difference(obsolete.split())
    # Groups and files have no name to look for.
    absent = sorted(spec for spec in unmet if not re.search(r"^@|^\w+:|\.rpm$", spec))
    return finished.with_problem(f"did not install {', '.join(absent)}") if absent else finished


def _nevra(need: _Need) -> str:
    return f"{need.name}-{need.version}" if need.version else need.name


def _rpms(build: Build, *query: str) -> list[tuple[str, str, str]]:
    """Return the name, the whole version and the architecture of each package that rpm lists."""
    answer = build.ask(build.program("rpm"), "-q", "--qf", _RPM_FORMAT, *query).require_success()
    return sorted((name, f"{e}:{v}-{r}", arch) for name, e, v, r, arch in _table(answer, 5))


def _missing_rpms(build: Build, wanted: Packages) -> list[_Need]:
    spellings: set[str] = set()
    versions: dict[str, str] = {}
    for name, whole, arch in _rpms(build, "-a"):
        versions[name] = whole.removeprefix("0:")
        spellings |= {name, f"{name}.{arch}"}
        for start in (f"{name}-{whole}", f"{name}-{whole.partition(':')[2]}"):
            spellings |= {start, start.rpartition("-")[0], f"{start}.{arch}"}
    needs = (_Need(name, pin, versions.get(name, "")) for name, pin in _highest(wanted))
    return [
        need
        for need in needs
        if not fnmatch.filter(spellings, _nevra(need))
        if need.version or not build.ask(build.program("rpm"), "-q", "--whatprovides", need.name).ok
    ]


def _rpm(build: Build, manager: str, wanted: Packages) -> None:
    """All go in one transaction, which rpm orders by their dependencies."""
    offers = []
    with contextlib.ExitStack() as downloaded:
        for key, path in _each(wanted):
            if not path:
                raise InitError(f"{key} needs the URL or the path of its package")
            if is_url(path):
                file = downloaded.enter_context(build.downloads.fetch(path))
                path = f"/proc/{os.getpid()}/fd/{file.fileno()}"
            found = _rpms(build, "-p", "--nosignature", "--nomanifest", path)
            offers += [(package, key, path) for package in found]
        offers.sort(key=lambda offer: version_order(offer[0][1]))
        newest = {(package[0], package[2]): package for package, _, _ in offers}
        absent = set(newest.values()).difference(_rpms(build, "-a"))
        offers = [offer for offer in offers if offer[0] in absent]
        if _announce(build, manager, [_Need(key, "-".join(rpm[:2])) for rpm, key, _ in offers]):
            flags = ("-U", "--quiet", "--nosignature", "--replacepkgs", "--oldpackage")
            paths = dict.fromkeys(path for _, _, path in offers)
            _call(build, build.program("rpm"), *flags, *paths).require_success()


def _python(build: Build, manager: str, wanted: Packages) -> None:
    pip = build.program("pip3", "pip")

    def installed() -> dict[str, str]:
        answer = build.ask(pip, "list", "--format=freeze", "--disable-pip-version-check")
        rows = (line.partition("==") for line in answer.output.text.splitlines())
        return {_project(name): version for name, _, version in rows}

    before, needs, specs = installed(), [], []
    for name, pin in _highest(wanted):
        has = before.get(_project(name), "")
        if not (has and fnmatch.fnmatch(_release(has), _release(pin) or "*")):
            needs.append(_Need(name, pin, has))
            specs.append(pin if is_url(pin) else f"{name}=={pin}" if pin else name)
    # What a URL serves may be new, though its version is not.
    judged = specs and not any(map(is_url, specs))
    with build.void_unless_changed(before, installed) if judged else contextlib.nullcontext():
        if _announce(build, manager, needs):
            _install(build, lambda: _call(build, pip, "install", *specs))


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
        if _announce(build, manager, [_Need(name, version)]):
            argv = [gem, "install", "-b", "--no-document", name, *exactly]
            _install(build, functools.partial(_call, build, *argv))


_MANAGERS: Mapping[str, Callable[[Build, str, Packages], None]] = {
    "rpm": _rpm,
    "apt": _apt,
    **dict.fromkeys(("yum", "dnf", "zypper"), _yum),
    "python": _python,
    "rubygems": _rubygems,
}
