import contextlib
import functools
import os
import shutil
from urllib.parse import urlsplit

import pytest

from tests.boot.images import Tree
from tests.boot.machine import Machine
from tests.interop import artefacts
from tests.interop.conftest import devcloud_running, module_cloud  # noqa: F401
from tests.interop.installing import unguarded

_TOOLS = {
    "qemu-system-x86_64": "qemu-system-x86",
    "mmdebstrap": "mmdebstrap",
    "genisoimage": "genisoimage",
    "mke2fs": "e2fsprogs",
    "socat": "socat",
}


class Rig:
    """Makes machines, and keeps only one of them on: each takes a whole core."""

    def __init__(self, cloud, directories, files):
        self.cloud, self.files, self._directories = cloud, files, directories
        urls = (cloud.env[name] for name in ("HEAT_CFN_URL", "HEAT_URL", "OS_AUTH_URL"))
        self._ports = [urlsplit(url).port for url in (*urls, files.url)]
        self.machines = []
        self.image = functools.cache(self._image)

    def machine(self, image):
        self.switch_off()
        self.machines.append(Machine(self._directories.mktemp("machine"), image, self._ports))
        return self.machines[-1]

    def switch_off(self):
        for machine in self.machines:
            if machine.is_on:
                machine.shut_down()

    def close(self):
        for machine in self.machines:
            machine.cut_power()
        for image in self._directories.getbasetemp().glob("*/*.img"):
            image.unlink()

    def _image(self, content):
        tree = Tree(self._directories.mktemp("image") / "tree", self._ports)
        if content == "first release":
            tree.bake_first_release()
        elif content != "nothing":
            tree.bake(self.files.path(content))
        return tree.image()


@pytest.fixture(scope="module")
def rig(module_cloud, tmp_path_factory):  # noqa: F811
    assert os.geteuid() == 0, "making a root disk needs root"
    if missing := [package for tool, package in _TOOLS.items() if not shutil.which(tool)]:
        unguarded("apt-get", "-qq", "update")
        unguarded("apt-get", "-qq", "install", "--no-install-recommends", *missing)
    with (
        artefacts.served(artefacts.built(tmp_path_factory)) as files,
        contextlib.closing(Rig(module_cloud, tmp_path_factory, files)) as rig,
    ):
        yield rig


@pytest.fixture(autouse=True)
def fresh_token(rig):
    rig.cloud.log_in()


@pytest.fixture(autouse=True)
def journal(rig):
    yield
    for machine in rig.machines:
        if machine.is_on:
            print(machine.journal())  # Shown if the test has failed.
        if not machine.is_shared:
            machine.cut_power()
