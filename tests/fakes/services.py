"""The services of one cloud, joined to one stack."""

from __future__ import annotations

from tests.fakes.aws import Aws
from tests.fakes.cfn_api import CfnApi
from tests.fakes.heat_api import HeatApi
from tests.fakes.keystone import Keystone
from tests.fakes.stack import Stack
from tests.fakes.swift import Swift
from tests.fakes.zaqar import Zaqar


class Services:
    def __init__(self, origin: str, stack: Stack, cfn: CfnApi) -> None:
        self.stack = stack
        self.cfn = cfn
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
