"""The services of one cloud, joined to one stack."""

from __future__ import annotations

from collectagent.testing.sandbox.aws import Aws
from collectagent.testing.sandbox.cfn_api import CfnApi
from collectagent.testing.sandbox.heat_api import HeatApi
from collectagent.testing.sandbox.keystone import Keystone
from collectagent.testing.sandbox.stack import Stack
from collectagent.testing.sandbox.swift import Swift
from collectagent.testing.sandbox.zaqar import Zaqar


class Services:
    def __init__(self, origin: str, stack: Stack) -> None:
        self.stack = stack
        self.cfn = CfnApi(origin, stack)
        self.keystone = Keystone(origin, stack.project)
        self.heat = HeatApi(origin, stack, self.keystone)
        self.swift = Swift(origin, stack)
        self.zaqar = Zaqar(stack, self.keystone)
        self.aws = Aws(origin, stack)
        self.routes = [
            *self.cfn.routes,
            *self.keystone.routes,
            *self.heat.routes,
            *self.swift.routes,
            *self.zaqar.routes,
            *self.aws.routes,
        ]
