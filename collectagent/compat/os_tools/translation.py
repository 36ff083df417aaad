"""From os-collect-config's options to our settings."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path

from collectagent.compat.os_tools.configuration import Configuration, files_read
from collectagent.compat.os_tools.options import CACHEDIR, Argument
from collectagent.config import layers, values
from collectagent.config.layers import READERS, Layer
from collectagent.config.loader import Loader, active_sources, hint_layer, resolve
from collectagent.config.settings import REMOTE_SOURCES, Settings
from collectagent.errors import ConfigError
from collectagent.metadata.document import Document
from collectagent.system.files import version_of
from collectagent.system.host import system_path
from collectagent.system.log import Complaints
from collectagent.system.trust import require_trusted

# The original has no limit, and a command may be running hours of deployments.
_COMMAND_TIMEOUT = "12h"
_RENAMED = {"zaqar.ca_file": "zaqar.ca_certificate"}
_NO_EFFECT = ("use_json", "log_config_append", "log_date_format", "zaqar.use_websockets")


class IniLoader(Loader):
    """Metadata supplies no settings here: on these servers the command writes it to the files."""

    def __init__(self, arguments: Sequence[Argument], state_dir: str | None = None) -> None:
        self._arguments = arguments
        self._state_dir = state_dir
        self._complaints = Complaints()
        self._must_have_command = False
        self._hint: Path | None = None  # May give Heat's URL, and may be written after we start.
        super().__init__()

    def reload(self) -> None:
        """If the files are bad, the settings stay as they were."""
        self._read_at = self._versions()
        found, files = Configuration(self._arguments), files_read(self._arguments)
        if found["command"]:
            for path in files:
                require_trusted(path)
        elif self._must_have_command:
            raise ConfigError("the configuration no longer has a command")
        self.local = self._translate(found)
        self._read_at[len(files) :] = self._versions()[len(files) :]  # The hint is known only now.
        self.configuration, self._must_have_command = found, bool(found["command"])
        unused = [f"{name} has no effect" for name in _NO_EFFECT if found[name]]
        for warning in (*found.warnings, *unused):
            self._complaints.say(warning, warning)

    @property
    def stale(self) -> bool:
        return self._versions() != self._read_at

    def load(self, polled: Document, boot_data: bool = True) -> Settings:
        if self.stale:
            try:
                self.reload()
            except ConfigError as error:
                self._complaints.say("files", f"{error}; the earlier settings stay in force")
        return self.local

    def _versions(self) -> list[object]:
        files = [*files_read(self._arguments), *([self._hint] if self._hint else [])]
        return [(path, version_of(path)) for path in files]

    def _translate(self, found: Configuration) -> Settings:
        stack = [*_layers(found), layers.from_person("the configuration", _own_options(found))]
        settings = resolve(stack)
        if settings.cfn.path and not settings.cfn.metadata_url:
            self._hint = Path(found["cfn.heat_metadata_hint"])
            settings = resolve([*stack, hint_layer(self._hint)])
        handles = settings.completion.path
        return settings._replace(
            collectors=tuple(n for n in found.collectors if self._is_usable(n, settings)),
            state_dir=values.file_path(self._state_dir or _state_dir(found)),
            templates_dir=None,
            secrets=handles,
            completion=settings.completion._replace(
                path=handles if found["collectagent.completion"] else ()
            ),
        )

    def _is_usable(self, name: str, settings: Settings) -> bool:
        """The original passes over a collector that lacks a setting."""
        if name not in REMOTE_SOURCES:
            return True
        try:
            return name in active_sources(settings._replace(collectors=(name,)))
        except ConfigError as error:
            self._complaints.say(name, f"{str(error).partition(': ')[0]}, so it is not polled")
            return False


def _layers(found: Configuration) -> list[Layer]:
    """One for each option, so that an error names the place that set it."""
    in_use = ("", *found.collectors)
    made = []
    for name, value in found.values.items():
        ours, origin = _RENAMED.get(name, name), found.origins.get(name)
        wanted = ours in READERS and name != "collectors" and name.rpartition(".")[0] in in_use
        if wanted and value and (origin or name == "heat_local.path"):
            made.append(layers.from_person(origin or "the default", {ours: value}))
    return made


def _own_options(found: Configuration) -> Document:
    return {
        "min_polling_interval": found["min_polling_interval"] or None,
        "hook_timeout": found["collectagent.command_timeout"] or _COMMAND_TIMEOUT,
        "deployments.enabled": found["collectagent.deployments"],
    }


def _state_dir(found: Configuration) -> str:
    """A second cache directory means a second instance, which must not move the first's cursor."""
    cache = values.file_path(found["cachedir"])
    usual = cache == values.file_path(str(system_path(CACHEDIR)))
    default = system_path("/var/lib/collectagent") if usual else cache / "collectagent"
    return str(found["collectagent.state_dir"] or default)
