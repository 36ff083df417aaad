import pytest

from collectagent.cfn_init import downloads, packages
from tests import ec2
from tests.cfn_init.machine import Machine

server = ec2.server


@pytest.fixture
def machine(server, monkeypatch):
    monkeypatch.setattr(downloads, "PAUSE", 0)
    monkeypatch.setattr(packages, "PAUSE", 0)
    server.path("/var/lib/cfn-init").mkdir(parents=True)
    server.write("/var/lib/cfn-init/lock", "")
    return Machine(server)
