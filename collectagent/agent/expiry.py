"""Warning, while something still runs, that the URL for its result is about to die."""

from __future__ import annotations

import contextlib
from collections.abc import Iterable

from collectagent.errors import ConfigError
from collectagent.metadata.deployments import Deployment
from collectagent.signals import handles
from collectagent.signals.handles import URL_LIFETIME, Handle
from collectagent.system.log import Complaints

_NOTICE = 180


class ExpiryWatch:
    def __init__(self) -> None:
        self._watched: list[Handle] = []
        self._complaints = Complaints()

    def watch(self, unanswered: Iterable[Handle]) -> None:
        self._watched = [handle for handle in unanswered if handle.age is not None]

    def watch_deployment(self, deployment: Deployment) -> None:
        with contextlib.suppress(ConfigError):
            self.watch(filter(None, [handles.parse(handles.for_deployment(deployment.inputs))]))

    def tick(self) -> None:
        for handle in [h for h in self._watched if (h.age or 0) > URL_LIFETIME - _NOTICE]:
            self._watched.remove(handle)
            self._complaints.say(
                handle.key,
                f"work is still running, and Heat signed {handle.label} over 12 minutes ago: it "
                "expires after 15 unless Keystone's [credential] auth_ttl is raised",
            )
