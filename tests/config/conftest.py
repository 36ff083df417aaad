import json
import os
from pathlib import Path

import pytest

from collectagent.config.loader import Loader


class Guest:
    """A server's files, under a root of their own."""

    def __init__(self, root):
        self.settings = root / "etc/collectagent/collectagent.yaml"
        self.boot = root / "var/lib/heat-cfntools/cfn-init-data"
        self.hint = root / "var/lib/heat-cfntools/cfn-metadata-server"
        self.settings.parent.mkdir(parents=True)
        self.boot.parent.mkdir(parents=True)

    def load(self, file=None, *, boot=None, polled=None, flags=None):
        if file is not None:
            self.settings.write_bytes(file if isinstance(file, bytes) else file.encode())
        if boot is not None:
            self.boot.write_text(json.dumps({"os-collect-config": boot}))
        return Loader(flags=flags).load(polled or {})


@pytest.fixture
def guest(tmp_path, monkeypatch):
    monkeypatch.setenv("COLLECTAGENT_ROOT", str(tmp_path))
    earlier = os.umask(0o022)
    yield Guest(tmp_path)
    os.umask(earlier)


@pytest.fixture
def project():
    return Path(__file__).parents[2]
