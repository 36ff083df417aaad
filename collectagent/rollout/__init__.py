"""Taking turns across a fleet: a semaphore in etcd."""

from collectagent.rollout.holder import Holder
from collectagent.rollout.semaphore import Semaphore, Turn

__all__ = ["Holder", "Semaphore", "Turn"]
