"""Stand-ins for Heat, Keystone, Swift, Zaqar, AWS and etcd, on loopback.

They share no protocol code with the agent, so that a mistake in one cannot hide in the other.
"""

from tests.fakes.sandbox import Sandbox

__all__ = ["Sandbox"]
