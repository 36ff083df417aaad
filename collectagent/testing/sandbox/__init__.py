"""A stand-in for Heat, Keystone, Swift, Zaqar and AWS on loopback.

It shares no protocol code with the agent, so that a mistake in one cannot hide in the other.
"""

from collectagent.testing.sandbox.facade import Sandbox
from collectagent.testing.sandbox.messages import HANG_UP, Reply, Request
from collectagent.testing.sandbox.receivers import Received

__all__ = ["HANG_UP", "Received", "Reply", "Request", "Sandbox"]
