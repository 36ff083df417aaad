"""The connections and tokens that sources and signals share."""

from __future__ import annotations

from collectagent.cloud.http import Http, Route
from collectagent.cloud.keystone import Keystone
from collectagent.system.control import Control


class Cloud:
    def __init__(self, route: Route | None = None, control: Control | None = None) -> None:
        self.http = Http(route, control)
        self.keystone = Keystone(self.http)
