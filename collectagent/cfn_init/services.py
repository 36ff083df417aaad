"""The section `services`, through whichever init system is running."""

from __future__ import annotations

import contextlib
import os
from pathlib import Path

from collectagent.cfn_init.build import Build
from collectagent.cfn_init.model import Service
from collectagent.cfn_init.outcome import InitError
from collectagent.system.host import system_path
from collectagent.system.log import log


class _Systemd:
    def __init__(self, build: Build, service: Service) -> None:
        self._build, self._service = build, service
        self._systemctl = build.program("systemctl")

    def is_enabled(self) -> bool | None:
        """None for a unit that cannot be switched either way."""
        answer = self._build.ask(self._systemctl, "is-enabled", self._service.name)
        state = answer.output.text.strip()
        return None if state == "static" else answer.ok and state != "enabled-runtime"

    def is_running(self) -> bool:
        return self._build.ask(self._systemctl, "is-active", self._service.name).ok

    def do(self, verb: str, *flags: str) -> None:
        if verb in ("start", "restart"):  # Its unit file or its script may be new.
            self._build.call(self._systemctl, "daemon-reload").require_success()
        if verb == "restart" and self._service.manager == "systemd":
            verb = "reload-or-restart"
        self._build.call(self._systemctl, *flags, verb, self._service.name).require_success()


class _Sysvinit:
    def __init__(self, build: Build, service: Service) -> None:
        self._build, self._name = build, service.name

    def is_enabled(self) -> bool:
        return self._has_link("S")

    def is_running(self) -> bool:
        return self._build.ask(*self._script(), "status").ok

    def do(self, verb: str) -> None:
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


def restart_own(build: Build) -> None:
    """The unit that this runs in goes last and is not awaited, since it waits for this."""
    for config, service in build.own_restarts:
        build.config = config
        with build.item("services", service.name):
            build.owed.remove(config.name, service.name)
            _Systemd(build, service).do("restart", "--no-block")


def _service(build: Build, service: Service) -> None:
    name, init = service.name, _init_system(build, service)
    if service.enabled is not None and init.is_enabled() == (not service.enabled):
        verb, why = ("enable", "disabled") if service.enabled else ("disable", "enabled")
        if build.record(name, verb, f"it is {why}"):
            init.do(verb)
    if why := _reason_to_restart(build, service):
        if build.record(name, "restart", why):
            _restart(build, service, init)
    elif service.running is not None and init.is_running() != service.running:
        verb, why = ("start", "stopped") if service.running else ("stop", "running")
        if build.record(name, verb, f"it is {why}"):
            init.do(verb)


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
    if service.triggers and build.owed.has(build.config.name, service.name):
        return "an earlier run ended before it had restarted it"
    return ""


def _restart(build: Build, service: Service, init: _Systemd | _Sysvinit) -> None:
    if isinstance(init, _Systemd) and _runs_in(service.name):
        build.own_restarts.append((build.config, service))
        return
    # Settled first: a restart that kills this process must not be owed again at every run.
    build.heed_stop()
    build.owed.remove(build.config.name, service.name)
    try:
        init.do("restart")
    except InitError as error:
        if not error.interrupted:
            build.owed.add(build.config.name, service.name)
        raise


def _runs_in(service: str) -> bool:
    units = [f"{os.environ.get('COLLECTAGENT_UNIT')}.service"]
    with contextlib.suppress(OSError):
        lines = system_path("/proc/self/cgroup").read_text(errors="replace").splitlines()
        units += (Path(line).name for line in lines)
    return f"{service.removesuffix('.service')}.service" in units
