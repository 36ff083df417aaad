"""A server on the sandbox's AWS, with nothing of this machine's files, keys or proxies."""

import os

import pytest

from collectagent.cloud.client import Cloud
from collectagent.cloud.route import Route
from collectagent.config.layers import from_person
from collectagent.config.loader import resolve
from collectagent.core.records import Signal
from collectagent.signals.courier import Courier
from collectagent.sources.catalog import make_source
from collectagent.system.log import log
from tests.fakes import Sandbox

METADATA = {"answer": 42}


class Server:
    def __init__(self, root, sandbox):
        self.root = root
        self.sandbox = sandbox
        self.aws = sandbox.aws
        ((self.key, self.secret),) = self.aws.keys.items()
        self.keys = {"access_key_id": self.key, "secret_access_key": self.secret}

    def path(self, name):
        return self.root / name.lstrip("/")

    def write(self, name, content, mode=0o600):
        path = self.path(name)
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        path.chmod(mode)
        return str(path)

    def credential_file(self, keys=None, mode=0o600):
        ((key, secret),) = (keys or self.aws.keys).items()
        text = f"AWSAccessKeyId={key}\nAWSSecretKey={secret}\n"
        return self.write("/etc/cfn/cfn-credentials", text, mode)

    def move_to_heat(self):
        """Leave the file that Heat's user data leaves."""
        self.write("/var/lib/heat-cfntools/cfn-metadata-server", self.sandbox.origin)

    def speak_heats_dialect(self):
        self.move_to_heat()
        self.write("/etc/collectagent/collectagent.yaml", "cfn: {dialect: heat}\n")

    def settings(self, cfn=(), **others):
        usual = {"region": self.aws.region, "metadata_url": self.aws.url, "stack_name": "sandbox"}
        section = {**usual, "path": "Config.Metadata", **dict(cfn)}
        return resolve([from_person("the test", {"cfn": section, **others})])

    def source(self, cfn=(), **others):
        settings = self.settings(cfn, **others)
        return make_source("cfn", settings, Cloud(Route.of(settings)))

    def signal(self, handle, success=True, id="web0", settings=None, **fields):
        """One attempt."""
        settings = settings or self.settings()
        signal = Signal(handle, "key", "label", id, success, **fields)
        return Courier(settings, Cloud(Route.of(settings))).attempt(signal)

    @property
    def calls(self):
        return [request for request in self.sandbox.requests if "Action" in request.query]

    @property
    def instance_requests(self):
        return [request for request in self.sandbox.requests if request.path.startswith("/latest/")]


@pytest.fixture
def server(tmp_path, monkeypatch):
    for name in list(os.environ):
        if name.startswith(("AWS_", "CFN_", "CA_OVERRIDE")) or name.lower().endswith("_proxy"):
            monkeypatch.delenv(name)
    # A command that is run in this process sets the log up for itself.
    monkeypatch.setattr(log, "handlers", [])
    monkeypatch.setattr(log, "propagate", True)
    level, earlier = log.level, os.umask(0o022)
    with Sandbox(METADATA) as sandbox:
        monkeypatch.setenv("COLLECTAGENT_ROOT", str(tmp_path))
        monkeypatch.setenv("AWS_EC2_METADATA_SERVICE_ENDPOINT", sandbox.origin)
        yield Server(tmp_path, sandbox)
    os.umask(earlier)
    log.setLevel(level)
