"""The cloud as a whole: up, down, reset and status."""

import contextlib
import fcntl
import shutil
import sys
from collections.abc import Iterator

from control import configure, install, machines
from control.identity import populate_keystone, set_temp_url_key
from control.layout import FIRST_PORT, HOME, PORT_FILE, STATE, URLS
from control.processes import log_of, running_pid, stop
from control.servers import KEYSTONE, SERVERS


@contextlib.contextmanager
def exclusively() -> Iterator[None]:
    HOME.mkdir(parents=True, exist_ok=True)
    with (HOME / "lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        yield


def prepare() -> None:
    """The only step that needs a network."""
    install.install_redis()
    if not install.venv_is_current():
        reset()
        install.install_venv()


def up() -> None:
    prepare()
    if not PORT_FILE.exists():
        _initialise()
    configure.write_settings()
    for server in SERVERS:
        server.start()
    for server in SERVERS:
        server.await_ready()
    set_temp_url_key()
    public = ("keystone", "heat", "cfn", "swift", "zaqar")
    print("up:", ", ".join(f"{name} {URLS[name]}" for name in public), file=sys.stderr)


def down() -> None:
    machines.destroy()
    stop([server.name for server in SERVERS])


def reset() -> None:
    down()
    if STATE.exists():
        shutil.rmtree(STATE)


def status() -> bool:
    healthy = [server.answers() for server in SERVERS]
    for (name, ports, *_), answers in zip(SERVERS, healthy, strict=True):
        pid = running_pid(name)
        condition = "up" if answers else "not answering" if pid else "down"
        print(f"{name}: {condition}, pid {pid or '-'}, ports {ports}, log {log_of(name)}")
    return all(healthy)


def _initialise() -> None:
    """Build the state directory from nothing, leaving Keystone running."""
    print(f"creating databases in {STATE}", file=sys.stderr)
    reset()
    STATE.mkdir(mode=0o700)
    configure.write_settings()
    configure.create_keystone_database()
    KEYSTONE.start()
    configure.create_swift_rings()
    KEYSTONE.await_ready()
    populate_keystone()
    PORT_FILE.write_text(str(FIRST_PORT))  # Last: it also marks the state as complete.
