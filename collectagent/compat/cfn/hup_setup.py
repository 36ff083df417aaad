"""cfn-hup's files, as what the agent's cycle polls and runs."""

from __future__ import annotations

import os
from collections.abc import Mapping, Sequence
from pathlib import Path

from collectagent.cloud import aws_signers
from collectagent.cloud.client import Cloud
from collectagent.cloud.reply import Refusal
from collectagent.compat.cfn import hup_files
from collectagent.compat.cfn.connection import HUP_STATE, Connection
from collectagent.compat.cfn.hup_hook import hook_for
from collectagent.compat.cfn.hup_paths import Place
from collectagent.compat.setup import DropInSetup
from collectagent.config.settings import Credential, Settings
from collectagent.core.records import State
from collectagent.errors import ConfigError, Unavailable
from collectagent.metadata.document import digest
from collectagent.sources.cfn import CfnSource, NotBuilt, document_in
from collectagent.sources.source import Answer, Memo, Source
from collectagent.steps.hooks import Hook
from collectagent.system.host import system_path
from collectagent.system.log import Complaints, log, secrets

HANDLE = "completion-handle"


class HupSource(CfnSource):
    """Its document has the keys of metadata_db.json, each with the value at a hook's path.

    A value is null where the path names nothing, and its key is left out while the resource cannot
    be read or is being changed.
    """

    def __init__(self, settings: Settings, cloud: Cloud, places: Mapping[str, Place]) -> None:
        super().__init__(settings, cloud)
        self.target = digest([settings.cfn.stack_name, places])
        self.address = ""
        self._places = places
        self._waits = settings.cfn.dialect != "heat"
        self._complaints = Complaints()

    def read(self, key: Credential | None, memo: Memo) -> Answer:
        details = self._describe_all()
        for name, detail in list(details.items()):
            if self._waits and (status := detail.get("ResourceStatus", "")).endswith(
                "_IN_PROGRESS"
            ):
                log.debug("%s is in %s, so its hooks wait", name, status)
                del details[name]
        metadata = {name: document_in(detail, name) for name, detail in details.items()}
        secrets.learn("resources", list(metadata.values()))  # An action may print any of it.
        values = {
            place: place.value(details[place.resource], metadata[place.resource])
            for place in set(self._places.values())
            if place.resource in details
        }
        found = {name: values[place] for name, place in self._places.items() if place in values}
        if len(found) < len(self._places):
            found.pop(HANDLE, None)  # SUCCESS would speak for a hook that is still waiting.
        return Answer(found)

    def _describe_all(self) -> dict[str, dict[str, str]]:
        """One resource that is refused does not keep the others' hooks from running."""
        details: dict[str, dict[str, str]] = {}
        refusals: dict[str, Unavailable] = {}
        for name in dict.fromkeys(place.resource for place in self._places.values()):
            try:
                details[name] = self.describe(name)
                self._complaints.settle(name)
            except (Refusal, NotBuilt) as refusal:
                if isinstance(refusal, Refusal) and refusal.status not in (400, 403):
                    raise
                refusals[name] = refusal
        for name, error in refusals.items():
            if not details:
                raise error
            self._complaints.say(name, f"the hooks of {name} wait: {error}")
        return details


class HupSetup(DropInSetup):
    def __init__(self, directory: str | None, state_dir: str | None, *, one_pass: bool) -> None:
        self._usual = system_path("/etc/cfn")
        self._directory = Path(os.path.abspath(directory)) if directory else None
        self._own = {
            "state_dir": state_dir,
            "min_polling_interval": 1 if one_pass else 10,  # AWS throttles a busy fleet.
            "deployments.enabled": False,
        }
        self.reload()

    @property
    def local(self) -> Settings:
        return self._settings

    def reload(self) -> None:
        connection = Connection()
        config = hup_files.read(*self._places(connection.dialect), connection.dialect)
        written = {**config.settings, **{k: v for k, v in self._own.items() if v is not None}}
        settings = connection.settings(str(config.file), written)._replace(templates_dir=None)
        if path := settings.cfn.credential_file:
            aws_signers.read_credential_file(path, settings.cfn)  # To fail at the start, if at all.
        written_state = written.get("state_dir")
        is_usual = self._directory in (None, self._usual, self._usual / "hooks.d")
        self.agents_state_dir = settings.state_dir if is_usual and not written_state else None
        if not written_state:
            second_set = "" if is_usual else f"-{digest(str(self._directory))[:8]}"
            settings = settings._replace(state_dir=settings.state_dir / f"{HUP_STATE}{second_set}")
        self.config, self._settings = config, settings
        self._source: Source | None = None

    def settings(self, state: State) -> Settings:
        return self._settings

    def sources(self, settings: Settings, cloud: Cloud) -> list[Source]:
        places = {action.key: action.place for action in self.config.actions}
        places |= {HANDLE: self.config.handle} if self.config.handle else {}
        self._source = self._source or HupSource(settings, cloud, places)
        return [self._source]

    def hooks(self, settings: Settings) -> Sequence[Hook]:
        return [hook_for(action, settings) for action in self.config.actions]

    def _places(self, dialect: str) -> tuple[Path, Path]:
        """`-c` is the whole directory for AWS, and only hooks.d for Heat."""
        if dialect == "heat":
            return self._usual, self._directory or self._usual / "hooks.d"
        directory = self._directory or self._usual
        if self._directory and not os.path.exists(directory / hup_files.MAIN_FILE):
            raise ConfigError(
                f"there is no {hup_files.MAIN_FILE} in {directory}: "
                "if -c is to name only the hooks, as for Heat, set cfn.dialect to heat"
            )
        return directory, directory / "hooks.d"
