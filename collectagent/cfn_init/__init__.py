"""The engine of cfn-init: it makes a server match the key AWS::CloudFormation::Init."""

from collectagent.cfn_init.engine import apply
from collectagent.cfn_init.model import AUTHENTICATION_KEY, INIT_KEY, Action, InitError
from collectagent.cfn_init.reading import warnings_for
from collectagent.cfn_init.services import has_been_undone

__all__ = [
    "AUTHENTICATION_KEY",
    "INIT_KEY",
    "Action",
    "InitError",
    "apply",
    "has_been_undone",
    "warnings_for",
]
