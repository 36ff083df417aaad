import contextlib
import fcntl
import os

import pytest

from tests.interop import artefacts
from tests.interop.cloud import Cloud, devcloud
from tests.interop.guest import Guest
from tests.interop.web import Web

# The workers take these files first, so that the others fill the time in which they wait.
LONGEST_FIRST = [
    "test_web_updates",
    "test_web_lock",
    "test_fleet",
    "test_web_hidden_faults",
    "test_tutorial",
    "test_aws_example",
    "test_transports",
    "test_systemd",
    "test_stacks",
    "test_deployments",
]


def pytest_collection_modifyitems(items):
    def place(item):
        is_long = item.path.parent.name == "interop" and item.path.stem in LONGEST_FIRST
        return LONGEST_FIRST.index(item.path.stem) if is_long else len(LONGEST_FIRST)

    items.sort(key=place)


@pytest.fixture(scope="session")
def devcloud_running(tmp_path_factory):
    """Leaves the servers as it found them, whichever of xdist's workers comes first or last."""
    run_directory = tmp_path_factory.getbasetemp()
    if "PYTEST_XDIST_WORKER" in os.environ:
        run_directory = run_directory.parent
    started_here = run_directory / "devcloud-started"
    this_user = run_directory / f"devcloud-user-{os.getpid()}"
    try:
        with one_worker_at_a_time(run_directory):
            this_user.touch()
            if "heat: down," in devcloud("status", check=False).stdout:
                started_here.touch()
            devcloud("up")
        yield
    finally:
        with one_worker_at_a_time(run_directory):
            this_user.unlink()
            if started_here.exists() and not any(run_directory.glob("devcloud-user-*")):
                devcloud("down")
                started_here.unlink()


@pytest.fixture
def cloud(devcloud_running):
    """Real Heat. The stacks that a test leaves waiting are deleted after it."""
    with contextlib.closing(Cloud()) as cloud:
        yield cloud


@pytest.fixture(scope="module")
def module_cloud(devcloud_running):
    """The same, for stacks that the tests of a module share."""
    with contextlib.closing(Cloud()) as cloud:
        yield cloud


@pytest.fixture
def new_guest(cloud, tmp_path):
    """Makes servers from their boot data. They are called host-1, host-2 and so on."""
    guests = []

    def make(boot_data=None):
        name = f"host-{len(guests) + 1}"
        guests.append(Guest(tmp_path / name, name, boot_data, cloud.cfn_url))
        return guests[-1]

    yield make
    for guest in guests:
        guest.close()
        print(f"--- {guest.root.name}\n{guest.logs()}")  # Shown if the test has failed.


@pytest.fixture
def new_web(cloud, tmp_path, tmp_path_factory):
    """Makes a complete stack of heat-web.yaml, under traffic."""
    with contextlib.ExitStack() as running:
        files = artefacts.built(tmp_path_factory, "pyz")
        yield lambda **options: Web(cloud, files, tmp_path, running, **options)


@contextlib.contextmanager
def one_worker_at_a_time(directory):
    with (directory / "devcloud-lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        yield
