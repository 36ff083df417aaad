"""What the drop-ins that poll have in common."""

from __future__ import annotations

from collections.abc import Sequence

from collectagent.agent.setup import Setup
from collectagent.config.settings import Settings
from collectagent.core.facts import Ending
from collectagent.metadata.document import Document
from collectagent.steps.step import Step
from collectagent.system.process import Result


class DropInSetup(Setup):
    """Its settings and its hooks come from the replaced tool's files, and from nowhere else."""

    def steps(self, settings: Settings) -> Sequence[Step]:
        return self.hooks(settings)

    def options(self) -> dict[str, str]:
        return {}

    def settings_version(self) -> str:
        return ""

    def metrics_file(self) -> None:
        return None

    def boot_data(self) -> Document:
        return {}


def without_not_ready(ending: Ending, result: Result, last_words: str) -> Ending:
    """To the replaced tools, exit status 75 is a failure like any other."""
    if ending.status != "not ready":
        return ending
    return Ending("failed", result.problem + (last_words and f": {last_words}"))
