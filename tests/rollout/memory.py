"""A group's record in memory, which all members share."""

import json
import threading

from collectagent.metadata.document import canonical
from collectagent.rollout.lock import Seen, empty_record


class MemoryLock:
    """The record is kept as JSON, so that nobody shares an object with the store."""

    def __init__(self):
        self._guard = threading.Lock()
        self._swaps = 0
        self.delete()

    def delete(self):
        """As if a person had deleted the object, or the keys."""
        self._text, self._tag = canonical(empty_record()), None

    def read(self):
        with self._guard:
            return Seen(json.loads(self._text), self._tag)

    def swap(self, seen, record):
        with self._guard:
            if seen.tag != self._tag:
                return None
            self._swaps += 1
            self._text, self._tag = canonical(record), self._swaps
            return Seen(json.loads(self._text), self._tag)

    def close(self):
        pass
