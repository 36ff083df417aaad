"""What one agent polls and runs. The drop-in commands and the test kit subclass it."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

from collectagent.apply.discovery import Discovery
from collectagent.apply.hooks import Hook
from collectagent.cloud.client import Cloud
from collectagent.config.loader import Loader
from collectagent.config.resolve import active_sources
from collectagent.config.settings import Settings
from collectagent.metadata.deployments import with_configs
from collectagent.metadata.document import Document
from collectagent.metadata.merge import merge
from collectagent.signals.courier import Courier
from collectagent.sources.catalog import make_source
from collectagent.sources.source import Source


class Setup:
    hooks_are_files = True  # In hooks_dir, where `status` can see an edit before the agent does.

    def __init__(self, loader: Loader) -> None:
        self.loader = loader
        self._discovery = Discovery()
        self._sources: dict[str, tuple[object, Source]] = {}

    @property
    def local(self) -> Settings:
        """All that is known without any metadata. Its state_dir holds for the agent's life."""
        return self.loader.local

    def reload(self) -> None:
        self.loader.reload()

    def settings(self, polled: Document) -> Settings:
        """Asked in every cycle, with the newest polled `os-collect-config` block."""
        return self.loader.load(polled)

    def sources(self, settings: Settings, cloud: Cloud) -> list[Source]:
        """In the order in which they merge. Each lives until its own settings change."""
        names = active_sources(settings)
        for name in names:
            section = settings.section(name)
            if name not in self._sources or self._sources[name][0] != section:
                self._sources[name] = section, make_source(name, settings, cloud)
        return [self._sources[name][1] for name in names]

    def expand(self, document: Document) -> Document:
        """One source's answer, as hooks are to see it."""
        return with_configs(document)

    def compose(self, documents: Mapping[str, Document]) -> Document:
        """The one document that cursors follow. Asked again only when a source's data changes."""
        return merge(documents.values())

    def hooks(self, settings: Settings) -> Sequence[Hook]:
        return self._discovery.hooks(settings)

    def courier(self, settings: Settings, cloud: Cloud) -> Courier:
        return Courier(settings, cloud)
