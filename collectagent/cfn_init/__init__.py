"""The engine of cfn-init: it makes a server match the key AWS::CloudFormation::Init."""

from collectagent.cfn_init.engine import apply
from collectagent.cfn_init.model import AUTHENTICATION_KEY, INIT_KEY, Action, InitError
from collectagent.cfn_init.reading import warnings_for

__all__ = ["AUTHENTICATION_KEY", "INIT_KEY", "Action", "InitError", "apply", "warnings_for"]
