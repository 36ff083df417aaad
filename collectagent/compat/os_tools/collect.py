"""os-collect-config: its options, collectors and cache, on the one cycle."""

from __future__ import annotations

import json
from collections.abc import Mapping, Sequence
from pathlib import Path

from collectagent.agent.collect import Collector, NoSource, explain
from collectagent.agent.cycle import Agent, Mode
from collectagent.agent.run import converge, serve
from collectagent.cloud.client import Cloud
from collectagent.compat.os_tools import cache, collectors, logs
from collectagent.compat.os_tools.cache import Cache
from collectagent.compat.os_tools.command import ChangeCommand
from collectagent.compat.os_tools.configuration import Configuration
from collectagent.compat.os_tools.options import parse_arguments
from collectagent.compat.os_tools.translation import IniLoader
from collectagent.compat.setup import DropInSetup
from collectagent.config.settings import Settings
from collectagent.core.records import State
from collectagent.errors import AgentError, ConfigError, Exit, Unavailable
from collectagent.metadata.document import Document
from collectagent.sources.catalog import make_source
from collectagent.sources.source import Source
from collectagent.state.store import Store
from collectagent.state.workspace import Workspace
from collectagent.system.control import Control
from collectagent.system.log import log, set_up

_LONGEST_WAIT_FOR_LOCK = 600


class OsSetup(DropInSetup):
    loader: IniLoader

    awaits_deployments = False

    def __init__(self, loader: IniLoader, control: Control) -> None:
        super().__init__(loader)
        self.command: ChangeCommand | None = None  # Made once there is data for it.
        self._control = control
        self._settings = loader.local
        self._made: tuple[Settings, list[Source]] | None = None
        self._command_is_for: Settings | None = None

    def before_poll(self) -> None:
        self._settings = self.loader.load({})

    def settings(self, state: State) -> Settings:
        """The command may rewrite the files, and must not meet them with the old data."""
        return self._settings

    def sources(self, settings: Settings, cloud: Cloud) -> list[Source]:
        if not settings.collectors:
            named = ", ".join(self.loader.configuration.collectors)
            raise NoSource(f"there is no metadata to read: no section configures {named}")
        if not self._made or self._made[0] is not settings:
            self._made = settings, [self._source(n, settings, cloud) for n in settings.collectors]
        return self._made[1]

    def expand(self, document: Document) -> Document:
        return cache.unpack(document)

    def compose(self, documents: Mapping[str, Document]) -> Document:
        return cache.compose(cache.listed(documents))

    def hooks(self, settings: Settings) -> Sequence[ChangeCommand]:
        if not self.command or self._command_is_for is not settings:
            text = self.loader.configuration["command"]
            caches = self._cache("cachedir"), self._cache("backup_cachedir")
            self.command = ChangeCommand(text, settings, *caches, self._after_command)
            self.command.is_forced = self.loader.configuration["force"]
            self._command_is_for = settings
        return [self.command]

    def _after_command(self) -> Sequence[str]:
        """The collectors, now that the command may have rewritten the files."""
        if self.loader.stale:
            self._control.reload = True  # The next poll comes at once.
        return self.loader.load({}).collectors

    def _source(self, name: str, settings: Settings, cloud: Cloud) -> Source:
        if name == "heat_local":
            return collectors.HeatLocal(settings.heat_local.path)
        if name == "local":
            return collectors.Local(settings.local.path)
        option = "cfn.deployment_key" if name == "cfn" else "deployment_key"
        keys = [] if name == "ec2" else self.loader.configuration[option]
        kind = {"ec2": collectors.Ec2, "zaqar": collectors.Zaqar}.get(name, collectors.Polled)
        return kind(make_source(name, settings, cloud), keys, self._cache("cachedir"))

    def _cache(self, option: str) -> Cache:
        return Cache(Path(self.loader.configuration[option]))


def main(argv: list[str], state_dir: str | None = None) -> int:
    arguments = parse_arguments(argv)
    set_up()
    try:
        configuration = Configuration(arguments)
        if configuration["print_cachedir"]:
            print(configuration["cachedir"])
            return 0
        _set_up_log(configuration)
        control = Control()
        setup = OsSetup(IniLoader(arguments, state_dir), control)
        if configuration["print_only"] or not configuration["command"]:
            print(json.dumps(dict(_look(setup)), indent=1))
            return 0
        if configuration["one_time"] or configuration["force"]:
            return _one_pass(setup, control, force=configuration["force"])
        return serve(Agent(setup, control))
    except AgentError as error:
        log.error("%s", error)
        return 1


def _one_pass(setup: OsSetup, control: Control, *, force: bool) -> int:
    agent = Agent(setup, control, Mode(once=True, force=force))
    inside = Workspace.enclosing()
    if inside and inside.path.parent == agent.store.runs:
        raise ConfigError("the command must not start os-collect-config, which is waiting for it")
    status = converge(agent, _LONGEST_WAIT_FOR_LOCK, lambda _: False)  # Only for a service.
    if control.stopping or not setup.command:
        return status
    if (result := setup.command.result) and result.problem:
        return result.status % 256 or 1
    # An outage with data to go on, or no data at all, is no failure to the original's callers.
    return 0 if status in (Exit.UNAVAILABLE, Exit.NOT_READY) else status


def _look(setup: OsSetup) -> list[cache.Entry]:
    """What answers now. Nothing is stored, and no queue is emptied."""
    collector = Collector(setup, Store(setup.local.state_dir, writable=False), Cloud())
    documents = {}
    try:
        settings, sources = collector.configure(State())
    except NoSource as error:
        log.warning("%s", error)
        return []
    for source in sources:
        try:
            documents[source.name] = setup.expand(source.fetch({}).document or {})
        except Unavailable as error:
            log.warning("%s: %s", source.name, explain(error, source, settings))
    return cache.listed(documents)


def _set_up_log(configuration: Configuration) -> None:
    set_up(configuration["debug"])
    problems = []
    if configuration["log_file"] or configuration["log_dir"]:
        name = configuration["log_file"] or "os-collect-config.log"
        problems.append(logs.copy_to_file(Path(configuration["log_dir"] or "", name)))
    if configuration["use_syslog"]:
        problems.append(logs.copy_to_syslog(configuration["syslog_log_facility"]))
    for problem in filter(None, problems):
        log.warning("%s", problem)
