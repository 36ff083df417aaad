"""A throw-away copy of this machine, in which a cfn-init may install packages and make users.

It is an overlay on `/` that lives in memory. Its network is only a web server of its own, which
every name in a URL leads to. `observe` runs this file as a program, in new namespaces.
"""

import fcntl
import os
import pickle
import shutil
import socket
import stat
import struct
import subprocess
import sys
import tempfile
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from urllib.parse import urlsplit

NAMESPACES = ["unshare", "--mount", "--net", "--pid", "--fork", "--kill-child"]
SIOCGIFFLAGS, SIOCSIFFLAGS, IFF_UP = 0x8913, 0x8914, 1
# The tools' own records, and what apt and useradd keep beside their results.
UNSEEN = (
    *(
        "/var/log/",
        "/var/cache/",
        "/var/lib/",
        "/var/tmp/",
        "/tmp/",
        "/run/",
        "/stand-in/",
        "/etc/.pwd.lock",
    ),
    *("/etc/passwd", "/etc/group", "/etc/shadow", "/etc/gshadow", "/etc/subuid", "/etc/subgid"),
)


def observe(set_up, runs, pages, needed):
    """Facts, by name, after each run. A run is a command and the files to write before it."""
    with tempfile.TemporaryDirectory() as top:
        done = subprocess.run(
            [*NAMESPACES, sys.executable, "-I", __file__, top],
            input=pickle.dumps((set_up, runs, pages, list(map(str, needed)))),
            stdout=subprocess.PIPE,
            timeout=200,
            check=True,
        )
    return pickle.loads(done.stdout)


class Root:
    def __init__(self, top, needed):
        self.root, self._upper = top / "root", top / "upper"
        mount("-t", "tmpfs", "tmpfs", top)
        for name in ("root", "upper", "work"):
            (top / name).mkdir()
        layers = f"lowerdir=/,upperdir={self._upper},workdir={top}/work"
        mount("-t", "overlay", "-o", layers, "overlay", self.root)
        mount("-t", "proc", "proc", self.path("/proc"))
        mount("-t", "tmpfs", "tmpfs", self.path("/run"))
        for name in ("/dev", *needed):
            self.path(name).mkdir(parents=True, exist_ok=True)
            mount("--bind", "-o", "ro", name, self.path(name))

    def path(self, name):
        return self.root / name.lstrip("/")

    def write(self, name, text):
        self.path(name).parent.mkdir(parents=True, exist_ok=True)
        self.path(name).write_text(text)

    def run(self, *command):
        env = {"PATH": "/usr/sbin:/usr/bin:/sbin:/bin", "HOME": "/root", "LC_ALL": "C.UTF-8"}
        env["PYTHONDONTWRITEBYTECODE"] = "1"
        command = [shutil.which("chroot", path=env["PATH"]), self.root, *command]
        options = {"stdin": subprocess.DEVNULL, "stdout": sys.stderr, "umask": 0o022}
        return subprocess.run(command, env=env, check=False, **options).returncode

    def facts(self):
        found = {}
        for kind in ("passwd", "group"):
            for line in self.path(f"/etc/{kind}").read_text().splitlines():
                found[f"{kind} {line.partition(':')[0]}"] = line
        for path in self._upper.rglob("*"):
            name, status = f"/{path.relative_to(self._upper)}", path.lstat()
            if not f"{name}/".startswith(UNSEEN):
                content = path.read_bytes() if stat.S_ISREG(status.st_mode) else b""
                text = os.readlink(path) if path.is_symlink() else content.decode("latin-1")
                access = f"{stat.filemode(status.st_mode)} {status.st_uid}:{status.st_gid}"
                found[name] = f"{access} {text}".strip(" ")
        return found

    def calls(self):
        """That changed something, since it was last asked."""
        lines = self.path("/stand-in/calls").read_text().splitlines()
        self.write("/stand-in/calls", "")
        return lines


def mount(*words):
    subprocess.run(["mount", "-n", *words], check=True)


def serve(pages):
    """A page is its content, or a text that Authorization must hold and then the content."""

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            page = pages.get(f"http://{self.headers['Host']}{self.path}", ("no such page", b""))
            proof, body = page if isinstance(page, tuple) else ("", page)
            allowed = proof in self.headers.get("Authorization", "")
            body = body if allowed else b"refused"
            self.send_response(200 if allowed else 403)
            self.send_header("Content-Length", str(len(body)))
            self.end_headers()
            self.wfile.write(body)

        def log_message(self, *_):
            pass

    with socket.socket() as control:
        asked = fcntl.ioctl(control, SIOCGIFFLAGS, b"lo".ljust(40, b"\0"))
        assert not struct.unpack("16sH22x", asked)[1] & IFF_UP, "this network is not a new one"
        fcntl.ioctl(control, SIOCSIFFLAGS, struct.pack("16sH22x", b"lo", IFF_UP))
    server = ThreadingHTTPServer(("127.0.0.1", 80), Handler)
    threading.Thread(target=server.serve_forever, daemon=True).start()


def main(top):
    assert os.getpid() == 1, "it must have namespaces of its own"
    set_up, runs, pages, needed = pickle.load(sys.stdin.buffer)
    serve(pages)
    root = Root(Path(top), needed)
    hosts = {"localhost", socket.gethostname(), *(urlsplit(url).hostname for url in pages)}
    root.write("/etc/hosts", f"127.0.0.1 {' '.join(hosts)}\n")
    root.write("/stand-in/calls", "")
    assert root.run("sh", "-ec", set_up) == 0
    before, seen = root.facts(), []
    for command, files in runs:
        for name, text in files.items():
            root.write(name, text)
        status = root.run(*command)
        changed = {name: fact for name, fact in root.facts().items() if before.get(name) != fact}
        for name in ("/var", "/etc"):
            changed.pop(name, None)
        seen.append({**changed, "exit": status, "calls": root.calls()})
    pickle.dump(seen, sys.stdout.buffer)


if __name__ == "__main__":
    main(sys.argv[1])
