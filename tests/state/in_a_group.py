"""Members of a group in the middle of an update, whose state a release writes once into released/.

python -m tests.state.in_a_group PATH_OF_THAT_RELEASES_COMMAND FORMAT
"""

import contextlib
import json
import shutil
import sys

from tests.fakes.etcd import Etcd, Stored
from tests.harness import eventually
from tests.rollout.others import Others
from tests.state.half_way import ETCD, HANDLE, RELEASED, Stack, configure, example_server

GOOD, NEW, BAD = 80, 81, 666
PORTS = {"waiting": NEW, "holding": NEW, "rolling-back": BAD}
_RESTART = """
cd "$COLLECTAGENT_ROOT"
if [ -e "hang-at-$COLLECTAGENT_REASON" ]; then touch hanging; exec sleep 60; fi
cp etc/app.conf serving
"""


def metadata(port):
    return {"port": port, "completion-handle": f"{HANDLE}{port}"}


def furnish(server, stack, port):
    """All that is outside the state directory and the lock."""
    stack.metadata = metadata(port)
    rollout = {"etcd": [ETCD], "group": "web"}
    configure(server, stack, rollout=rollout, on_failure="rollback", health={"within": 0.001})
    server.write("/etc/collectagent/templates/etc/app.conf", "{{port}}")
    server.hook("10-before", watch="port")
    server.hook("20-restart", _RESTART, watch="/etc/app.conf")
    check = f'#!/bin/sh\n! grep -q {BAD} "$COLLECTAGENT_ROOT/serving"'
    server.write("/etc/collectagent/health.d/up", check, 0o755)


def inherit(server, stack, name, number):
    fixture = RELEASED / f"format-{number}-{name}"
    shutil.rmtree(server.state, ignore_errors=True)
    shutil.copytree(fixture / "state", server.state)
    keys = json.loads((fixture / "etcd.json").read_text())
    stack.etcd.keys = {key.encode(): Stored(value.encode(), 1) for key, value in keys.items()}
    furnish(server, stack, PORTS[name])
    server.write("/etc/app.conf", str(NEW if name == "holding" else GOOD))
    server.write("serving", str(BAD if name == "rolling-back" else GOOD))
    _hand_over(server, stack)


def leave(server, stack, name, command):
    """Have a command bring a server to that point, and end there."""
    furnish(server, stack, GOOD)
    server.once(command=command)
    stack.metadata = metadata(PORTS[name])
    if name == "waiting":
        Others(stack.etcd.url, "web").take("other", "applying a change")
        server.once(command=command, timeout=0, expect=5)
    else:
        flag = server.write("hang-at-change" if name == "holding" else "hang-at-rollback", "")
        server.start("--once", command=command)
        eventually(server.path("hanging").exists)
        server.close()
        flag.unlink()
    _hand_over(server, stack)


def _hand_over(server, stack):
    """With a setting that earlier releases do not have, and no trace of earlier runs."""
    settings = server.path("/etc/collectagent/collectagent.yaml")
    settings.write_text(settings.read_text().replace('"within"', '"watch_for": 0, "within"'))
    server.path("runs").unlink(missing_ok=True)
    stack.signals.clear()


def write(command, number, name):
    with example_server() as server, Etcd() as etcd, contextlib.closing(Stack(etcd)) as stack:
        leave(server, stack, name, command)
        fixture = RELEASED / f"format-{number}-{name}"
        shutil.copytree(
            server.state, fixture / "state", ignore=shutil.ignore_patterns("run", "*.pid")
        )
        keys = {key.decode(): stored.value.decode() for key, stored in etcd.keys.items()}
        (fixture / "etcd.json").write_text(json.dumps(keys, indent=1) + "\n")


if __name__ == "__main__":
    for each in PORTS:
        write(*sys.argv[1:], each)
