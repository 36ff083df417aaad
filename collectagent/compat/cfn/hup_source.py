"""What cfn-hup polls: the value at each hook's path.

The document has the keys of metadata_db.json. A value is null where the path names nothing, and
its key is left out while the resource cannot be read or is being changed.
"""

from __future__ import annotations

from collections.abc import Mapping

from collectagent.cloud.client import Cloud
from collectagent.cloud.reply import Refusal
from collectagent.compat.cfn.hup_paths import Place
from collectagent.config.settings import Credential, Settings
from collectagent.errors import Unavailable
from collectagent.metadata.document import digest
from collectagent.sources.cfn import CfnSource, NotBuilt, document_in
from collectagent.sources.source import Answer, Memo
from collectagent.system.log import Complaints, log, secrets

HANDLE = "completion-handle"


class HupSource(CfnSource):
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
