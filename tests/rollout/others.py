"""Members of a group that have no agent here."""

import time

from collectagent.config.settings import Rollout, Settings
from collectagent.core import group
from collectagent.rollout.lock import amend
from collectagent.rollout.stores import open_lock


class Others:
    def __init__(self, url, name, at_once=1):
        self._lock = open_lock(Settings(), Rollout(etcd=(url,), group=name, timeout=30), None)
        self._at_once = at_once

    def close(self):
        self._lock.close()

    def take(self, member, doing, **more):
        self._claim(group.Claim(member, "keep", at_once=self._at_once, doing=doing, **more))

    def free(self, member, **more):
        self._claim(group.Claim(member, "free", **more))

    def _claim(self, claim):
        amend(self._lock, lambda record, _: group.amended(record, claim, time.time()))
