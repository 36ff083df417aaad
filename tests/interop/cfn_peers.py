"""The real cfn-* tools, and a guest whose whole network is two servers of the test's own."""

import contextlib
import os
import select
import shlex
import socket
import sys
import tempfile
import threading
from pathlib import Path
from urllib.parse import urlsplit

import pytest

from tests.interop.installing import CACHE, in_venv, install_once
from tests.interop.peers import Guest

TOOLS = ("cfn-hup", "cfn-signal", "cfn-get-metadata")
# Its own requirements are unpinned, and their newest releases need Python 3.
AWS = ("aws-cfn-bootstrap==1.4-31", "pystache==0.5.4", "python-daemon==1.6.1", "lockfile==0.12.2")


def aws_tools():
    """The command that starts one of AWS's tools, which need Python 2.7, given its name."""
    pyenv = Path(os.environ.get("PYENV_ROOT") or Path.home() / ".pyenv")
    found = [*pyenv.glob("versions/2.7*/bin/python2.7"), *Path("/usr/bin").glob("python2.7")]
    if not found:
        pytest.skip("aws-cfn-bootstrap needs Python 2.7, from pyenv or in /usr/bin")
    home = CACHE / "aws-cfn-bootstrap-1.4-31"
    pip = [found[0], "-m", "pip", "install", "-q", "--upgrade", "--no-deps", "--target", home]
    install_once(home, [*pip, *AWS])
    return lambda name: ["env", f"PYTHONPATH={home}", found[0], home / "bin" / name]


def heat_tools():
    home = in_venv("heat-cfntools==2.0.0")
    return lambda name: ["env", "-u", "PYTHONPATH", home / name]


class CfnGuest(Guest):
    """Has a network namespace too. There the metadata address leads to the sandbox's instance,
    the port of `url` leads to that server, and nothing else exists."""

    def __init__(self, root, tools, sandbox, url):
        super().__init__(root, tools)
        self._ports = [urlsplit(sandbox.origin).port, urlsplit(url).port]
        self._channel = socket.create_server(str(root / "channel"), family=socket.AF_UNIX)
        threading.Thread(target=self._serve, daemon=True).start()
        self.write("/etc/hosts", f"127.0.0.1 localhost {socket.gethostname()}\n")
        # Our own tools run under the tests' guard, which lets no other address through.
        self._own = {"AWS_EC2_METADATA_SERVICE_ENDPOINT": f"http://127.0.0.1:{self._ports[1]}"}

    def use(self, tools):
        """Swap the packages: "aws", "heat" or "ours"."""
        for name in TOOLS:
            (self.root / "bin" / name).unlink(missing_ok=True)
            if tools == "ours":
                (self.root / "bin" / name).symlink_to("collectagent")
            else:
                command = shlex.join(
                    map(str, (aws_tools if tools == "aws" else heat_tools)()(name))
                )
                self.write(f"/bin/{name}", f'#!/bin/sh\nexec {command} "$@"\n', 0o755)

    def move_to_heat(self, url):
        """Leave the files that Heat's user data leaves, and speak its dialect."""
        boto = "[Boto]\nis_secure = 0\ncfn_region_name = heat\ncfn_region_endpoint = 127.0.0.1\n"
        self.write("/var/lib/heat-cfntools/cfn-metadata-server", url.removesuffix("/v1/"))
        self.write("/var/lib/heat-cfntools/cfn-boto-cfg", boto)
        self.write("/etc/collectagent/collectagent.yaml", "cfn: {dialect: heat}\n")

    def credential_file(self, key, secret):
        self.write("/etc/cfn/keys", f"AWSAccessKeyId={key}\nAWSSecretKey={secret}\n", 0o600)
        return "/etc/cfn/keys"

    def close(self):
        self._channel.shutdown(socket.SHUT_RDWR)

    def _environment(self, extra):
        return super()._environment({**self._own, **(extra or {})})

    def _command(self, argv):
        as_root = [] if os.geteuid() == 0 else ["--map-root-user"]
        network = [sys.executable, "-I", Path(__file__).with_name("cfn_network.py")]
        network += [self.root / "channel", str(self._ports[1])]
        return ["unshare", *as_root, "--net", *network, *super()._command(argv)]

    def _serve(self):
        ports = {}
        with contextlib.suppress(OSError), self._channel:
            while True:
                for ready in select.select([self._channel, *ports], [], [])[0]:
                    client = ready.accept()[0]
                    if ready is self._channel:
                        with client:
                            received = socket.recv_fds(client, 1, 2)[1]
                        ports |= {socket.socket(fileno=f): p for f, p in zip(received, self._ports)}
                    else:
                        relay = (client, ports[ready])
                        threading.Thread(target=_relay, args=relay, daemon=True).start()
        for listener in ports:
            listener.close()


def _relay(client, port):
    with (
        contextlib.suppress(OSError),
        client,
        socket.create_connection(("127.0.0.1", port)) as server,
    ):
        while data := (ready := select.select([client, server], [], [])[0][0]).recv(65536):
            (server if ready is client else client).sendall(data)


@contextlib.contextmanager
def new_guest(tools, sandbox, url=None):
    sandbox.aws.instance.tokens_required = False  # AWS's tools of this age know only IMDSv1.
    with tempfile.TemporaryDirectory() as root:
        guest = CfnGuest(Path(root), tools, sandbox, url or sandbox.origin)
        with contextlib.closing(guest):
            yield guest
