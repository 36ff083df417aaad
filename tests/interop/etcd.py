"""Real etcd on loopback. A test module imports the fixtures that it uses."""

import contextlib
import json
import os
import shutil
import socket
import subprocess

import pytest
import trustme

from tests.harness import PATIENCE, eventually

USER, PASSWORD = "collectagent", "a-password-for-etcd"


class Member:
    def __init__(self, directory, scheme, ports):
        self.name = directory.name
        self.url = f"{scheme}://127.0.0.1:{ports[0]}"
        self.peer_url = f"http://127.0.0.1:{ports[1]}"
        self.data = directory
        self.log = directory.with_suffix(".log")
        self.flags = []
        self.process = None

    def start(self):
        with self.log.open("ab") as log:
            self.process = subprocess.Popen(
                ["etcd", *self.flags], stdout=log, stderr=log, env=_environment()
            )

    def kill(self):
        if self.process:
            self.process.kill()
            self.process.wait()


class Cluster:
    """Runs inside a `with` block. `settings` is what an agent's `rollout` needs, but for `group`.

    With `tls`, it wants client certificates. With `users`, it wants USER, who may touch nothing
    but the agent's keys. `flags` go to each member.
    """

    def __init__(self, directory, size=1, *, tls=False, users=False, flags=()):
        assert shutil.which("etcd") and shutil.which("etcdctl"), (
            "these tests need etcd: apt-get install etcd-server etcd-client"
        )
        self._directory, self._users, self._ctl_flags = directory, users, []
        ports = _free_ports(2 * size)
        self.members = [
            Member(directory / f"etcd-{n}", "https" if tls else "http", ports[2 * n : 2 * n + 2])
            for n in range(size)
        ]
        self.urls = [member.url for member in self.members]
        self.url = self.urls[0]
        self.settings = {"etcd": self.urls}
        flags = [*flags, *(self._use_tls() if tls else ())]
        for member in self.members:
            member.flags = [
                *self._identity(member),
                f"--listen-peer-urls={member.peer_url}",
                f"--listen-client-urls={member.url}",
                f"--advertise-client-urls={member.url}",
                "--heartbeat-interval=50",
                "--election-timeout=500",
                "--bcrypt-cost=4",
                *flags,
            ]

    def __enter__(self):
        with contextlib.ExitStack() as on_failure:
            on_failure.callback(self.kill)
            self.start()
            if self._users:
                self.enable_users()
            on_failure.pop_all()
        return self

    def __exit__(self, *exception):
        self.kill()

    def start(self):
        """Start the members that are not running, and wait until every one answers."""
        for member in self.members:
            if not member.process or member.process.poll() is not None:
                member.start()
        for member in self.members:
            eventually(lambda member=member: self._answers(member), f"{member.name} to answer")

    def kill(self):
        for member in self.members:
            member.kill()

    def leader(self):
        def find():
            for member in self.members:
                if member.process.poll() is None:
                    [found] = json.loads(self.ctl("endpoint", "status", "-w", "json", at=member))
                    if found["Status"].get("leader") == found["Status"]["header"]["member_id"]:
                        return member
            return None

        return eventually(find, "a leader")

    def ctl(self, *words, at=None):
        """What etcdctl prints."""
        endpoints = f"--endpoints={at.url if at else ','.join(self.urls)}"
        return _run("etcdctl", endpoints, *self._ctl_flags, *words)

    def enable_users(self):
        """With the one permission that docs/safe-changes.md names."""
        self.ctl("user", "add", "root:root")
        self.ctl("user", "grant-role", "root", "root")
        self.ctl("role", "add", USER)
        self.ctl(
            "role", "grant-permission", USER, "--prefix", "readwrite", "/collectagent/rollout/"
        )
        self.ctl("user", "add", f"{USER}:{PASSWORD}")
        self.ctl("user", "grant-role", USER, USER)
        self.ctl("auth", "enable")
        self._ctl_flags.append("--user=root:root")
        self.settings.update(user=USER, password=PASSWORD)

    def back_up(self):
        path = self._directory / "backup.db"
        self.ctl("snapshot", "save", path, at=self.members[0])
        return path

    def restore(self, backup):
        self.kill()
        for member in self.members:
            shutil.rmtree(member.data)
            tool = shutil.which("etcdutl") or "etcdctl"  # From 3.6, only the first can.
            _run(tool, "snapshot", "restore", backup, *self._identity(member))
        self.start()

    def _identity(self, member):
        peers = ",".join(f"{each.name}={each.peer_url}" for each in self.members)
        return [
            f"--name={member.name}",
            f"--data-dir={member.data}",
            f"--initial-cluster={peers}",
            f"--initial-advertise-peer-urls={member.peer_url}",
        ]

    def _use_tls(self):
        self.authority = trustme.CA()
        ca = self._directory / "ca.pem"
        self.authority.cert_pem.write_to_path(ca)
        server, server_key = write_pair(self.authority.issue_cert("127.0.0.1"), ca.parent, "server")
        client, client_key = write_pair(self.authority.issue_cert("web.test"), ca.parent, "client")
        self.settings.update(
            ca_certificate=str(ca), client_certificate=str(client), client_key=str(client_key)
        )
        self._ctl_flags += [f"--cacert={ca}", f"--cert={client}", f"--key={client_key}"]
        return [
            f"--cert-file={server}",
            f"--key-file={server_key}",
            f"--trusted-ca-file={ca}",
            "--client-cert-auth",
        ]

    def _answers(self, member):
        assert member.process.poll() is None, member.log.read_text()
        with contextlib.suppress(OSError, AssertionError):
            # etcdctl would wait a second after a refused connection.
            socket.create_connection(("127.0.0.1", int(member.url.rpartition(":")[2]))).close()
            return self.ctl("get", "anything", at=member) == ""
        return False


def write_pair(certificate, directory, name):
    paths = directory / f"{name}.pem", directory / f"{name}.key"
    certificate.cert_chain_pems[0].write_to_path(paths[0])
    certificate.private_key_pem.write_to_path(paths[1])
    return paths


def _run(*words):
    done = subprocess.run(
        words, capture_output=True, text=True, timeout=PATIENCE, env=_environment(), check=False
    )
    assert done.returncode == 0, done.stderr
    return done.stdout


def _environment():
    """Without this machine's proxies and ETCD_* variables."""
    return {"PATH": os.environ["PATH"]}


def _free_ports(count):
    with contextlib.ExitStack() as stack:
        held = [stack.enter_context(socket.create_server(("127.0.0.1", 0))) for _ in range(count)]
        return [each.getsockname()[1] for each in held]


@pytest.fixture(scope="module")
def etcd(tmp_path_factory):
    """One member that a module's tests share, each with a group of its own."""
    with Cluster(tmp_path_factory.mktemp("etcd")) as cluster:
        yield cluster


@pytest.fixture
def new_etcd(tmp_path_factory):
    """Starts clusters that a test may break. It takes Cluster's arguments after the first."""
    with contextlib.ExitStack() as stack:
        yield lambda *size, **options: stack.enter_context(
            Cluster(tmp_path_factory.mktemp("etcd"), *size, **options)
        )
