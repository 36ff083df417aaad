import shlex

import pytest

from tests import ec2
from tests.compat.cfn.hup import Hup

server = ec2.server


@pytest.fixture
def hup(server):
    return Hup(server)


@pytest.fixture
def in_process(capfd):
    """Makes of a tool's `main` a function from a command line to its status, stdout and stderr."""

    def runner(main):
        def run(line, *more):
            try:
                status = main([*shlex.split(line), *more])
            except SystemExit as stop:
                status = stop.code
            return status, *capfd.readouterr()

        return run

    return runner
