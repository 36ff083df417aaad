"""An agent whose stack says what it is given: for `--metadata`, and for the test kit."""

from __future__ import annotations

from collectagent.agent.setup import Setup
from collectagent.cloud.client import Cloud
from collectagent.config.loader import Loader
from collectagent.config.settings import Settings
from collectagent.errors import Unavailable
from collectagent.metadata.document import Document
from collectagent.sources.source import Answer, Memo, Source


class Given(Source):
    name = "cfn"
    remote = True

    def __init__(self, metadata: Document) -> None:
        self._metadata = metadata
        self.is_silent = False

    def fetch(self, memo: Memo) -> Answer:
        if self.is_silent:
            raise Unavailable("the stack does not answer")
        return Answer(self._metadata)


class GivenSetup(Setup):
    def __init__(self, loader: Loader, metadata: Document) -> None:
        super().__init__(loader)
        self.stack = Given(metadata)

    def sources(self, settings: Settings, cloud: Cloud) -> list[Source]:
        """It has the place of the remote ones, or else of the boot data. The others still merge."""
        found = super().sources(settings, cloud)
        is_boot_data_kept = settings.heat_local.merge
        gone = [s for s in found if s.remote or (s.name == "heat_local" and not is_boot_data_kept)]
        place = found.index(gone[0]) if gone else int(is_boot_data_kept)
        return [s for s in (*found[:place], self.stack, *found[place:]) if s not in gone]
