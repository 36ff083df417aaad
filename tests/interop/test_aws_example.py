"""etc/examples/aws-web.yaml on ministack, with real nginx, and real MinIO for its bucket.

ministack launches no server, so the test runs the launch template's user data. It also serves an
update's values only once that has ended, so a second update switches Wait and waits for them.
"""

import base64
import contextlib
import http.client
import os
import re
import socket
import subprocess
import threading

import pytest

from tests.harness import Server, eventually
from tests.interop import artefacts
from tests.interop import minio as real_s3
from tests.interop import ministack as emulator

minio, ministack = real_s3.minio, emulator.ministack
TEMPLATE = artefacts.PROJECT / "etc/examples/aws-web.yaml"
_TEMPORARY = ("client_body", "proxy", "fastcgi", "uwsgi", "scgi")
# The metadata is the same for all, so each server's port and paths are in a file of its own.
_ON_ONE_MACHINE = {
    "user nginx;": "user root;" * (os.geteuid() == 0),
    " /run/": " run/",
    " /var/log/nginx/": " run/",
    "http {": "http { access_log off;" + "".join(f" {t}_temp_path run/{t};" for t in _TEMPORARY),
    "listen 80;": "include own.inc;",
    "-f /etc/": "-f $own_root/etc/",
    "/health-urls.conf:": "/health-urls.shipped:",
}
_TOOLS = {
    "dnf": "",
    "nginx": 'exec /usr/sbin/nginx -p "$COLLECTAGENT_ROOT/" -e stderr "$@"',
    "systemctl": """cd "$COLLECTAGENT_ROOT"
        case $1 in restart | stop) ;; *) exit 0 ;; esac
        if [ -s run/nginx.pid ] && kill "$(cat run/nginx.pid)"; then
            while [ -e run/nginx.pid ]; do sleep 0.01; done
        fi
        [ "$1" = restart ] || exit 0
        cat etc/nginx/nginx.conf >> started-with
        setsid nginx -c "$PWD/etc/nginx/nginx.conf" || exit
        until [ -s run/nginx.pid ]; do sleep 0.01; done""",
}


def replaced(text, replacements):
    for written, here in replacements.items():
        assert written in text
        text = text.replace(written, here)
    return text


class Stack:
    def __init__(self, ministack, **parameters):
        self._api, self._ec2 = ministack.client("cloudformation"), ministack.client("ec2")
        subnets = self._ec2.describe_subnets()["Subnets"]
        network = {"Vpc": subnets[0]["VpcId"], "Subnets": ",".join(s["SubnetId"] for s in subnets)}
        self._parameters = {"Image": "ami-12345678", "Wait": "odd", **network}
        self._send(self._api.create_stack, **parameters)

    def user_data(self):
        def launch_templates():
            return self._ec2.describe_launch_templates()["LaunchTemplates"]

        name = eventually(launch_templates)[0]["LaunchTemplateName"]
        versions = self._ec2.describe_launch_template_versions(LaunchTemplateName=name)
        data = versions["LaunchTemplateVersions"][0]["LaunchTemplateData"]
        return base64.b64decode(data["UserData"]).decode()

    def update(self, **parameters):
        self._send(self._api.update_stack, **parameters)
        assert self.outcome() == "UPDATE_COMPLETE"
        before = dict(self._parameters)
        self._send(self._api.update_stack, Wait="even" if before["Wait"] == "odd" else "odd")
        if (outcome := self.outcome()) != "UPDATE_COMPLETE":
            self._parameters = before
        return outcome

    def outcome(self):
        def ended():
            status = self._api.describe_stacks(StackName="shop")["Stacks"][0]["StackStatus"]
            return not status.endswith("_IN_PROGRESS") and status

        return eventually(ended, "the stack", timeout=180, pause=0.2)

    def cause(self):
        events = self._api.describe_stack_events(StackName="shop")["StackEvents"]
        failed = (event for event in events if event["ResourceStatus"].endswith("_FAILED"))
        return next(failed)["ResourceStatusReason"]

    def _send(self, call, **parameters):
        self._parameters |= parameters
        head, mark, rest = TEMPLATE.read_text().partition("    CreationPolicy:")
        call(
            StackName="shop",
            TemplateBody=replaced(head, _ON_ONE_MACHINE) + mark + rest,
            Parameters=[
                {"ParameterKey": name, "ParameterValue": value}
                for name, value in self._parameters.items()
            ],
            Capabilities=["CAPABILITY_IAM"],
        )


class Instance(Server):
    def __init__(self, root, number, user_data, ministack, minio):
        super().__init__(root, f"i-{number:017}")
        # Bound and never listening, so that nothing else is given the port while nginx is down.
        self._reserved = socket.socket()
        self._reserved.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        self._reserved.bind(("127.0.0.1", 0))
        self._address = f"127.0.0.1:{self._reserved.getsockname()[1]}"
        self.path("/run").mkdir()
        self.write("/etc/nginx/own.inc", f"listen {self._address}; set $own_root {root};")
        self.write("/etc/collectagent/health-urls.conf", f"http://{self._address}/")
        self.write("/etc/collectagent/drain.conf", "drain 0.3\nrejoin 0.1\n")
        for name, script in _TOOLS.items():
            self.write(f"/tools/{name}", f"#!/bin/sh\n{script}\n", 0o755)
        self.env |= {
            "PATH": f"{root}/tools:{os.defpath}",
            "AWS_EC2_METADATA_DISABLED": "true",
            **{f"AWS_{name.upper()}": value for name, value in real_s3.KEYS.items()},
        }
        quick = "polling_interval: 0.5\nhealth: {within: 2s, watch_for: 1s}"
        here = {
            " /run/": f" {root}/run/",
            "> /etc/": f"> {root}/etc/",
            "cfn:": f"cfn:\n  metadata_url: {ministack.url}",
            re.search(r"https://\S+\.amazonaws\.com", user_data)[0]: minio.settings["s3"],
            "min_polling_interval: 5": quick,
        }
        self.run("-c", replaced(user_data, here), command="sh")
        self.agent = self.start(command=self.path("/usr/local/bin/collectagent"))

    def close(self):
        super().close()
        subprocess.run([self.path("/tools/systemctl"), "stop"], env=self.env, check=True)
        self._reserved.close()
        print(f"--- {self.root.name}\n{self.agent.log()}")  # Shown if the test has failed.

    def get(self, path="/"):
        """None unless it answers 200."""
        connection = http.client.HTTPConnection(self._address, timeout=10)
        with (
            contextlib.closing(connection),
            contextlib.suppress(OSError, http.client.HTTPException),
        ):
            connection.request("GET", path)
            reply = connection.getresponse()
            return reply.read().decode() if reply.status == 200 else None
        return None

    def has_started_with(self, word):
        return word in self.path("started-with").read_text()


@contextlib.contextmanager
def traffic(servers):
    """The pages of servers that were in service both before and after they were asked."""
    pages, done = [], threading.Event()

    def ask():
        while not done.wait(0.02):
            for server in servers:
                before, page, after = map(server.get, ("/in-service", "/", "/in-service"))
                if before == after == "":
                    pages.append(page)

    thread = threading.Thread(target=ask)
    thread.start()
    try:
        yield pages
    finally:
        done.set()
        thread.join()


@pytest.fixture
def sites(tmp_path):
    """Directories whose page is their name. "missing" does not exist."""
    for name in ("one", "two"):
        (tmp_path / name).mkdir()
        (tmp_path / name / "index.html").write_text(name)
    return {name: str(tmp_path / name) for name in ("one", "two", "missing")}


def test_a_bad_change_stops_at_one_drained_server_and_is_named_in_the_stack(
    ministack, minio, sites, tmp_path, tmp_path_factory
):
    with contextlib.ExitStack() as running:
        files = running.enter_context(artefacts.served(artefacts.built(tmp_path_factory)))
        agent = {"AgentUrl": files.address("pyz"), "AgentSha256": files.sha256("pyz")}
        stack = Stack(ministack, SiteRoot=sites["one"], **agent)
        servers = []
        for number in range(3):
            server = Instance(tmp_path / f"i{number}", number, stack.user_data(), ministack, minio)
            servers.append(running.enter_context(contextlib.closing(server)))
        assert stack.outcome() == "CREATE_COMPLETE"
        assert [server.get() for server in servers] == ["one"] * 3

        with traffic(servers) as pages:
            assert stack.update(SiteRoot=sites["missing"]) == "UPDATE_ROLLBACK_COMPLETE"
            assert "404 Not Found" in stack.cause()
            assert stack.update(SiteRoot=sites["two"], UploadLimit="much") != "UPDATE_COMPLETE"
            assert "client_max_body_size" in stack.cause()
            assert stack.update(UploadLimit="2m") == "UPDATE_COMPLETE"
            assert [server.get() for server in servers] == ["two"] * 3
        assert set(pages) == {"one", "two"}
        assert sum(server.has_started_with("missing") for server in servers) == 1
        assert not any(server.has_started_with("much") for server in servers)
        assert [server.get("/in-service") for server in servers] == [""] * 3
