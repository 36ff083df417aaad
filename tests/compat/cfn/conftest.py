import pytest

from tests import ec2
from tests.compat.cfn.hup import Hup

server = ec2.server


@pytest.fixture
def hup(server):
    return Hup(server)
