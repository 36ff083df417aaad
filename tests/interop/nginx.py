"""Real nginx on a guest, set up by the user data of heat-rolling.yaml, and a client of its site."""

import contextlib
import http.client
import os
import shutil
import socket
import subprocess
import threading
import time
from typing import NamedTuple

import yaml

from tests.harness import eventually
from tests.interop.cloud import DEVCLOUD

TEMPLATE = DEVCLOUD.parent / "etc/examples/heat-rolling.yaml"
CONFIG = "/etc/nginx/nginx.conf"
_PATH = f"{os.defpath}:/usr/sbin"
_TEMPORARY = ("client_body", "proxy", "fastcgi", "uwsgi", "scgi")
# In systemd's place. nginx removes its pid file as it ends.
_SYSTEMCTL = f"""#!/bin/sh
cd "$COLLECTAGENT_ROOT"
case $1 in restart | stop) ;; *) exit 0 ;; esac
if [ -s run/nginx.pid ] && kill "$(cat run/nginx.pid)"; then
    while [ -e run/nginx.pid ]; do sleep 0.01; done
fi
[ "$1" = restart ] || exit 0
cat .{CONFIG} >> started-with
setsid nginx -c "$PWD{CONFIG}" && until [ -s run/nginx.pid ]; do sleep 0.01; done
"""


class WebServer:
    """All that the user data writes is below the guest's root, and nginx listens on loopback."""

    def __init__(self, guest, files):
        assert shutil.which("nginx", path=_PATH), "these tests need: apt-get install nginx-light"
        self.guest = guest
        # Bound and never listening, so that nothing else is given the port while nginx is down.
        self._reserved = socket.socket()
        self._reserved.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        self._reserved.bind(("127.0.0.1", 0))
        self.port = self._reserved.getsockname()[1]
        self._systemctl = guest.write("/tools/systemctl", _SYSTEMCTL, 0o755)
        guest.write("/tools/apt-get", "#!/bin/sh\n", 0o755)
        guest.path("/run").mkdir(exist_ok=True)
        guest.env["PATH"] = f"{self._systemctl.parent}:{_PATH}"
        guest.run("-c", self._user_data(files), command="sh")
        guest.agent = guest.start(command=guest.path("/usr/local/bin/collectagent"))

    def close(self):
        self.guest.close()
        subprocess.run([self._systemctl, "stop"], env=self.guest.env, timeout=60, check=True)
        self._reserved.close()

    @property
    def started_with(self):
        """The configuration of each start of nginx."""
        return self.guest.path("started-with").read_text().split("events")[1:]

    def page(self):
        """None unless the site works."""
        connection = http.client.HTTPConnection("127.0.0.1", self.port, timeout=10)
        with (
            contextlib.closing(connection),
            contextlib.suppress(OSError, http.client.HTTPException),
        ):
            connection.request("GET", "/")
            reply = connection.getresponse()
            return reply.read().decode() if reply.status == 200 else None
        return None

    def _user_data(self, files):
        host = yaml.safe_load(TEMPLATE.read_text())["Resources"]["Host"]
        _, script = host["Properties"]["UserData"]["Fn::Replace"]
        root = self.guest.root
        private = "".join(f" {kind}_temp_path {root}/run/{kind};" for kind in _TEMPORARY)
        for written, here in {
            "@url@": files.address("pyz"),
            "@sum@": files.sha256("pyz"),
            " /run/": f" {root}/run/",
            " /var/log/nginx/": f" {root}/run/",
            "cd /etc/": f"cd {root}/etc/",
            "user www-data;": "user root;" * (os.geteuid() == 0),
            "http {": f"http {{ access_log off;{private}",
            "listen 80;": f"listen 127.0.0.1:{self.port};",
            ":80/": f":{self.port}/",
            "steady_for: 10s}": "steady_for: 1s}\npolling_interval: 1.5",
        }.items():
            assert written in script
            script = script.replace(written, here)
        return script


class Round(NamedTuple):
    at: float
    pages: list  # From each server.


class Client(contextlib.AbstractContextManager):
    """Asks each server in turn, over and over."""

    def __init__(self, servers):
        self._servers, self._rounds = servers, []
        self._done = threading.Event()
        self._thread = threading.Thread(target=self._ask)
        self._thread.start()

    def __exit__(self, *exception):
        self._done.set()
        self._thread.join()

    def rounds(self):
        """Since the last call, and up to one that began after this call."""
        count = len(self._rounds) + 2
        eventually(lambda: len(self._rounds) >= count, "the client")
        found = self._rounds[:count]
        del self._rounds[:count]
        return found

    def _ask(self):
        while not self._done.wait(0.02):
            self._rounds.append(Round(time.monotonic(), [each.page() for each in self._servers]))


def outage(rounds):
    """Seconds for which any server was down."""
    pairs = zip(rounds, rounds[1:])
    return sum(after.at - before.at for before, after in pairs if None in before.pages)
