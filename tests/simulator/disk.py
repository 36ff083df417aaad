"""A server's disk, which loses at a power cut whatever has not been synced."""

import json

from collectagent.core.records import State
from collectagent.state.layout import state_from_json, state_to_json
from collectagent.state.store import _IRREPLACEABLE


class Disk:
    def __init__(self):
        self.files, self.synced = {}, {}
        self.state, self.journal = None, []
        self.outbox, self.markers, self.snapshots = {}, {}, {}

    def sync(self):
        self.synced = dict(self.files)

    def write_durably(self, name, content):
        for files in (self.files, self.synced):
            files.pop(name, None) if content is None else files.update({name: content})

    def cut_power(self):
        self.files = dict(self.synced)

    @property
    def has_unsynced_success(self):
        return any(boot for _, boot in self.journal)

    def save(self, state, *, lazily=False):
        if self.has_unsynced_success:
            if lazily:
                return
            self.sync()
        self.state, self.journal = state.copy(), []

    def load(self, boot):
        state = self.state.copy() if self.state else State()
        self.journal = [(cursors, at) for cursors, at in self.journal if at in ("", boot)]
        for cursors, _ in self.journal:
            state.cursors.update(cursors)
        return state

    def reread(self, fields=None):
        """As a new process finds it: through JSON."""
        if self.state:
            stored = json.loads(json.dumps(state_to_json(self.state)))
            self.state = state_from_json({name: stored[name] for name in fields or stored})

    def damage_state(self):
        self.reread(_IRREPLACEABLE)
        self.journal = []
