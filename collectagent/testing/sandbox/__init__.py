"""A stand-in for Heat's CloudFormation API on loopback, which `collectagent sandbox` runs.

It shares no protocol code with the agent, so that a mistake in one cannot hide in the other.
"""

from collectagent.testing.sandbox.cfn_sandbox import CfnSandbox
from collectagent.testing.sandbox.messages import HANG_UP, Reply, Request
from collectagent.testing.sandbox.receivers import Received

__all__ = ["HANG_UP", "CfnSandbox", "Received", "Reply", "Request"]
