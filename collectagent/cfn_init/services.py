"""The section `services`, through whichever init system is running."""

from __future__ import annotations

import contextlib
import json
import os
import re
import time
from collections.abc import Collection
from pathlib import Path

from collectagent.cfn_init.build import Build, place
from collectagent.cfn_init.memory import NOTES
from collectagent.cfn_init.model import Config, InitError, Service, Trigger
from collectagent.system.host import system_path
from collectagent.system.log import log
from collectagent.templates.rendered import Rendered

_ROLLBACK = "the rollback"  # In place of a config's name.
_PROPERTIES = "Id,FragmentPath,DropInPaths,EnvironmentFiles,ExecStart,WorkingDirectory"
_STARTED = "ExecMainStartTimestampMonotonic"
_CONFIGURATION = re.compile(r"(\.(conf|cfg|cnf|ini|json|ya?ml|toml|xml|hcl|properties)|file)$")


class _Systemd:
    def __init__(self, build: Build, service: Service) -> None:
        self._build, self._service = build, service
        self._systemctl, self._name = build.program("systemctl"), service.name

    def is_enabled(self) -> bool | None:
        """Return None for a unit that cannot be switched either way."""
        answer = self._build.ask(self._systemctl, "is-enabled", self._name)
        state = answer.output.text.strip()
        if state == "alias" and (name := self._show().get("Id", self._name)) != self._name:
            self._name = name  # `enable` refuses an alias.
            return self.is_enabled()
        if state == "indirect":  # That says nothing of the units that its Also= names.
            return not self._service.enabled
        fixed = state in ("static", "generated", "transient")
        return None if fixed else answer.ok and state != "enabled-runtime"

    def is_running(self) -> bool:
        return self._build.ask(self._systemctl, "is-active", self._name).ok

    def do(self, verb: str, *flags: str, fired: Collection[Trigger] = ()) -> None:
        if verb.endswith("start"):  # Its unit file may be new, and it may be at its start limit.
            self._build.call(self._systemctl, "daemon-reload").require_success()
            self._build.ask(self._systemctl, "reset-failed", self._name)
        if fired and self._service.manager == "systemd" and self._reload_serves(fired):
            verb = "reload-or-restart"
        self._build.call(self._systemctl, *flags, verb, self._name).require_success()

    def _reload_serves(self, fired: Collection[Trigger]) -> bool:
        """A reload reads the configuration again, but keeps the old program and environment."""
        shown = self._show()
        started = time.time() - time.monotonic() + int(shown.pop(_STARTED, 0)) / 1e6
        home = shown.pop("WorkingDirectory", "").lstrip("!-") or "/"
        arguments = " ".join(re.findall(r"(?:path|argv\[\])=(.*?) ;", shown.pop("ExecStart", "")))
        words = [word for word in arguments.split() if not _CONFIGURATION.search(word)]
        named = (Path(home, word) for word in [*words, *" ".join(shown.values()).split()])
        origins = [path for path in named if os.path.isfile(path)]
        places = [*origins, *map(Path.resolve, origins), Path(home)]

        def is_configuration(kind: str, item: str) -> bool:
            if kind == "files":
                return "/systemd/" not in item and not os.access(place(item), os.X_OK)
            if kind == "sources":
                return not any(path.is_relative_to(place(item)) for path in places)
            return kind == "commands"

        newest = max((max(p.stat().st_ctime, p.lstat().st_ctime) for p in origins), default=0)
        return newest < started and all(is_configuration(*trigger) for trigger in fired)

    def _show(self) -> dict[str, str]:
        answer = self._build.ask(self._systemctl, "show", f"-p{_PROPERTIES},{_STARTED}", self._name)
        shown: dict[str, str] = {}
        for name, value in re.findall(r"(?m)^(\w+)=(.+)", answer.output.text):
            shown[name] = f"{shown.get(name, '')} {value}".strip()
        return shown


class _Sysvinit:
    def __init__(self, build: Build, service: Service) -> None:
        self._build, self._name = build, service.name

    def is_enabled(self) -> bool:
        return self._has_link("S")

    def is_running(self) -> bool:
        return self._build.ask(*self._script(), "status").ok

    def do(self, verb: str, fired: Collection[Trigger] = ()) -> None:
        build, name = self._build, self._name
        if verb not in ("enable", "disable"):
            build.call(*self._script(), verb).require_success()
        elif chkconfig := build.find("chkconfig"):
            build.call(chkconfig, name, "on" if verb == "enable" else "off").require_success()
        elif update := build.find("update-rc.d"):
            if not self._has_link("[SK]"):  # It can only switch links that exist.
                build.call(update, name, "defaults").require_success()
            build.call(update, name, verb).require_success()
        else:
            log.warning("cannot %s %s: there is neither chkconfig nor update-rc.d", verb, name)

    def _has_link(self, kind: str) -> bool:
        return any(system_path("/etc").glob(f"rc[2-5S].d/{kind}[0-9][0-9]{self._name}"))

    def _script(self) -> list[str]:
        service = self._build.find("service")
        return [service, self._name] if service else [str(system_path("/etc/init.d") / self._name)]


def apply(build: Build) -> None:
    for service in build.config.services:
        with build.item("services", service.name):
            _service(build, service)


def has_been_undone() -> bool:
    return os.path.isdir(place(NOTES)) and any(place(NOTES).glob("[!.]*"))


def put_back(build: Build) -> None:
    """Obey the notes that a rollback has restored. The Init that follows has the last word."""
    watched = {s.name for config in build.configs_left for s in config.services if s.triggers}
    notes = {path: json.loads(path.read_bytes()) for path in place(NOTES).glob("[!.]*")}
    undone = {path: tuple(notes.pop(path)) for path in place(NOTES).glob("[!.]*.trigger")}
    for config in build.configs_left:
        for service in config.services:
            build.owed.add(config.name, service.name, service.triggers & {*undone.values()})
    for path in undone:
        path.unlink()
    for path, fields in sorted(notes.items(), key=lambda note: bool(note[1].get("running"))):
        service = Service(**fields)
        if service.running and service.name not in watched:
            service = service._replace(triggers=frozenset([("", "")]))  # To get an owed restart.
        build.begin(Config(_ROLLBACK))
        try:
            with build.item("services", service.name):
                _service(build, service)
        except InitError as error:
            build.heed_stop()
            log.warning("%s", error)
        path.unlink()


def _note(build: Build, service: Service, aspect: str, was: bool, fired: set[Trigger]) -> None:
    """Say how a service was, in images that only a rollback writes to the disk."""
    if build.remember and build.config.name != _ROLLBACK:
        fields = {"name": service.name, "manager": service.manager, aspect: was}
        notes = [(place(f"{NOTES}/{service.name} {aspect}"), json.dumps(fields).encode())]
        notes += [build.owed.file_for(_ROLLBACK, service.name, fired)] * bool(fired)
        build.remember([Rendered(str(path), path, text) for path, text in notes])


def restart_own(build: Build) -> None:
    """The unit that this runs in goes last and is not awaited, since it waits for this."""
    for config, service in build.own_restarts:
        build.config = config
        with build.item("services", service.name):
            fired = build.owed.take(config.name, service.name)
            _Systemd(build, service).do("restart", "--no-block", fired=fired)


def _service(build: Build, service: Service) -> None:
    name, init = service.name, _init_system(build, service)
    if service.enabled is not None and init.is_enabled() == (not service.enabled):
        verb, why = ("enable", "disabled") if service.enabled else ("disable", "enabled")
        if build.record(name, verb, f"it is {why}"):
            _note(build, service, "enabled", not service.enabled, set())
            init.do(verb)
    if service.running is not False and (why := _reason_to_restart(build, service)):
        if build.record(name, "restart", why):
            fired = build.owed.reasons(build.config.name, name)
            _note(build, service, "running", bool(build.remember) and init.is_running(), fired)
            _restart(build, service, init)
    elif service.running is not None and init.is_running() != service.running:
        verb, why = ("start", "stopped") if service.running else ("stop", "running")
        if build.record(name, verb, f"it is {why}"):
            _note(build, service, "running", not service.running, set())
            init.do(verb)
    if service.running is False and not build.dry:
        build.owed.take(build.config.name, name)


def _init_system(build: Build, service: Service) -> _Systemd | _Sysvinit:
    """While an image is built none is running, and `systemctl enable` works all the same."""
    if system_path("/run/systemd/system").is_dir() or (
        service.manager == "systemd" and build.find("systemctl")
    ):
        return _Systemd(build, service)
    return _Sysvinit(build, service)


def _reason_to_restart(build: Build, service: Service) -> str:
    if fired := sorted(service.triggers & build.changed):
        return "for " + ", ".join(item for _, item in fired)
    # Without triggers, the template no longer wants it restarted for anything.
    if service.triggers and build.owed.reasons(build.config.name, service.name):
        return "an earlier run ended before it had restarted it"
    return ""


def _restart(build: Build, service: Service, init: _Systemd | _Sysvinit) -> None:
    if isinstance(init, _Systemd) and _runs_in(service.name):
        build.own_restarts.append((build.config, service))
        return
    # Settled first: a restart that kills this process must not be owed again at every run.
    build.heed_stop()
    fired = build.owed.take(build.config.name, service.name)
    try:
        init.do("restart", fired=fired)
    except InitError as error:
        if not error.interrupted:
            build.owed.add(build.config.name, service.name, fired)
        raise


def _runs_in(service: str) -> bool:
    units = [f"{os.environ.get('COLLECTAGENT_UNIT')}.service"]
    with contextlib.suppress(OSError):
        lines = system_path("/proc/self/cgroup").read_text(errors="replace").splitlines()
        units += (Path(line).name for line in lines)
    return f"{service.removesuffix('.service')}.service" in units
