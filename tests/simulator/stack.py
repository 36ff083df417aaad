"""What a stack publishes."""

from typing import NamedTuple

# How an update goes wrong, if it does.
BAD = ("refused", "hook fails", "unhealthy", "late", "cuts", "kills", "ships", "one server")


class Update(NamedTuple):
    """Its number stands for the handle and the deployment ids, which differ in every update."""

    number: int = 0
    web: int = 0  # Hooks watch it, and a template uses it.
    flaw: str = ""
    ignored: str = ""  # Only a template uses it.
    unwatched: int = 0
    script: str = ""  # `harmless`, `breaks` or `reboots`.

    @property
    def snapshot(self):
        return f"update-{self.number}"

    @property
    def watched(self):
        return self.web, self.flaw

    @property
    def name(self):
        return f"web-{self.web}{self.flaw and ' '}{self.flaw}/{self.unwatched}"
