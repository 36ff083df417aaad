"""What one agent polls and runs. The drop-in commands and the test kit subclass it."""

from __future__ import annotations

import os
from collections.abc import Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any

from collectagent.agent.identity import has_foreign_boot_data
from collectagent.cloud.client import Cloud
from collectagent.config.loader import Loader, active_sources
from collectagent.config.settings import Settings
from collectagent.config.settings_file import DEFAULT_FILE
from collectagent.core.records import State
from collectagent.metadata.deployments import Deployment, with_configs
from collectagent.metadata.document import Document, merge
from collectagent.signals import handles
from collectagent.signals.courier import Courier
from collectagent.sources.catalog import make_source
from collectagent.sources.source import Source
from collectagent.steps.discovery import Discovery
from collectagent.steps.hooks import Health, Hook
from collectagent.steps.launcher import View
from collectagent.steps.step import Step
from collectagent.steps.templates import Templates
from collectagent.system.cache import Cache
from collectagent.system.files import version_of
from collectagent.system.host import system_path
from collectagent.templates import target
from collectagent.templates.rendered import IN_PLACE, Attributes, Rendered

_LEAST_CHECK_TIMEOUT = 10


class Setup:
    settings_read = ""  # The `settings_version` that is in force.
    awaits_deployments = True  # At a first boot, while Heat has sent no data.

    def __init__(self, loader: Loader) -> None:
        self.loader = loader
        self.settings_read, self.sound_settings = self.settings_version(), self.settings_as_found()
        self._hooks, self._checks = Discovery("hooks_dir"), Discovery("health.dir")
        self._sources: Cache[Source] = Cache()

    @property
    def local(self) -> Settings:
        """All that is known without any metadata. Its state_dir holds for the agent's life."""
        return self.loader.local

    def reload(self) -> None:
        found = self.settings_version(), self.settings_as_found()
        self.loader.reload()
        self.settings_read, self.sound_settings = found

    def settings(self, state: State) -> Settings:
        """Load the settings, with the polled `os-collect-config` block that the state holds."""
        return self.loader.load(state.block, boot_data=not has_foreign_boot_data(state))

    def before_poll(self) -> None:
        """Read any settings that are to change only between cycles."""

    def options(self) -> dict[str, str]:
        """List the flags with which another process finds these settings and steps, if any."""
        by_flag = self.local.origin("hooks_dir") == "the command line"
        hooks_dir = str(self.local.hooks_dir) if by_flag else ""
        return {"config": str(self.loader.file or ""), "hooks_dir": hooks_dir}

    def lost_options(self, earlier: Mapping[str, str]) -> str:
        """The flags by which an earlier agent found steps, and which this one was not given."""
        own = self.options()
        lost = (name for name, path in earlier.items() if own and path and not own[name])
        usual = (str(self.local.hooks_dir), str(system_path(DEFAULT_FILE)))
        paths = {name: earlier[name] for name in lost if earlier[name] not in usual}
        return " ".join(
            f"--{n.replace('_', '-')} {p}" for n, p in paths.items() if os.path.exists(p)
        )

    def settings_as_found(self) -> Rendered:
        """The settings file, as it can be put back."""
        path = self.loader.file or system_path(DEFAULT_FILE)
        return Rendered(str(path), path, target.content(path), Attributes(write=IN_PLACE))

    def settings_version(self) -> str:
        """Give a mark that changes when the settings file does."""
        return str(version_of(self.loader.file or system_path(DEFAULT_FILE)))

    def metrics_file(self) -> Path | None:
        return self.local.metrics_file

    def boot_data(self) -> Document:
        """What it holds and when it was written. Empty if there is none."""
        versions = filter(None, map(version_of, self.local.heat_local.path))
        mark, written = self.loader.boot_mark(), [version[2] for version in versions]
        return {"mark": mark, "written": written} if mark else {}

    def sources(self, settings: Settings, cloud: Cloud) -> list[Source]:
        """List the sources in their order of merging. Each lives until its settings change."""
        make = partial(make_source, settings=settings, cloud=cloud)
        return [
            self._sources.get(settings.section(name), partial(make, name), name)
            for name in active_sources(settings)
        ]

    def expand(self, document: Document) -> Document:
        """One source's answer, as hooks are to see it."""
        return with_configs(document)

    def compose(self, documents: Mapping[str, Document]) -> Document:
        """The one document that cursors follow. Asked again only when a source's data changes."""
        return merge(documents.values())

    def steps(self, settings: Settings) -> Sequence[Step]:
        """List the steps in the order in which they run."""
        hooks, checks = self.hooks(settings), self.checks(settings)
        steps = [
            *(hook for hook in hooks if hook.stage == "drain"),
            *(hook for hook in hooks if hook.stage == "prepare"),
            _cfn_init(settings),
            Templates.of(settings),
            *(hook for hook in hooks if not hook.stage),
            Health.of(checks) if checks else None,
        ]
        return [step for step in steps if step]

    def hooks(self, settings: Settings) -> Sequence[Hook]:
        blank = Hook(ignore=settings.ignored, timeout=settings.hook_timeout)
        named = "hooks_dir" in settings.origins
        return self._hooks.hooks(settings.hooks_dir, blank, must_exist=named)

    def checks(self, settings: Settings) -> Sequence[Hook]:
        timeout = max(settings.health.within, _LEAST_CHECK_TIMEOUT)
        blank, named = (
            Hook(ignore=settings.ignored, timeout=timeout),
            "health.dir" in settings.origins,
        )
        return self._checks.hooks(settings.health.dir, blank, must_exist=named)

    def deployments(self, view: View) -> Sequence[Deployment]:
        return view.deployments

    def handles(self, view: View) -> dict[str, Any]:
        """Find the handles, unparsed, and name each by where it was found."""
        return handles.wanted_by(view.settings, view.document)

    def courier(self, settings: Settings, cloud: Cloud) -> Courier:
        return Courier(settings, cloud)


def _cfn_init(settings: Settings) -> Step | None:
    if not settings.cfn_init.enabled:
        return None
    from collectagent.steps.cfn_init import CfnInit  # Its engine takes a MiB.

    return CfnInit.of(settings)
