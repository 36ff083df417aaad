"""A source that is polled as the agent polls it."""

import json

from collectagent.cloud.client import Cloud
from collectagent.config.layers import from_metadata
from collectagent.config.loader import resolve
from collectagent.sources.catalog import make_source


class Poller:
    """Built from the section of an os-collect-config block, with any changes to that."""

    def __init__(self, name, section, **changes):
        self._name = name
        self._settings = resolve([from_metadata({name: {**section, **changes}}, polled=False)])
        self.memo = {}
        self.restart()

    def restart(self):
        """Forget all but the memo, which the agent keeps on disk."""
        self._source = make_source(self._name, self._settings, Cloud())

    def fetch(self):
        """One answer, of which nothing is stored."""
        return self._source.fetch(self.memo)

    def poll(self):
        """The new document, or None if there is none."""
        answer = self.fetch()
        self.memo = json.loads(json.dumps(answer.memo))
        if answer.acknowledge:
            answer.acknowledge()
        return answer.document
