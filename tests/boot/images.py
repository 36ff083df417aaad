"""Root disks: Debian alone, with an artefact in it, or with the first release."""

import os
import shutil
import sys
from pathlib import Path

from tests.interop.artefacts import ELEMENT, PROJECT
from tests.interop.installing import CACHE, install_once, unguarded

HERE = Path(__file__).parent
DEBIAN = CACHE / "boot-debian"
FIRST_RELEASE = "a693ee8"
_IDLE = "apt-daily.timer apt-daily-upgrade.timer dpkg-db-backup.timer e2scrub_all.timer"
_IDLE += " e2scrub_reap.service fstrim.timer getty.target"
_OPTIONAL = "jinja2 jsonschema"  # To cloud-init, whose every stage would spend seconds on them.


def debian():
    DEBIAN.mkdir(parents=True, exist_ok=True)
    install_once(DEBIAN, [HERE / "debian-tree", DEBIAN / "tree"])
    return DEBIAN / "tree"


def kernel():
    return max(debian().glob("boot/vmlinuz-*"))


class Tree:
    """The files of a root disk, while it is being made."""

    def __init__(self, path, ports):
        self.path = path
        unguarded("cp", "-a", debian(), path)
        unguarded("cp", "-R", f"{HERE}/guest/.", path)
        self.run(f"""
            systemctl enable obey {" ".join(f"forward@{port}" for port in ports)}
            systemctl mask {_IDLE}
            truncate -s0 /etc/apt/sources.list /etc/resolv.conf /etc/machine-id
            rm -f /var/lib/dbus/machine-id
            echo debian > /etc/hostname
            echo '127.0.0.1 localhost' > /etc/hosts
            echo '/dev/root / ext4 defaults 0 0' > /etc/fstab
            mkdir -p /var/log/journal
            cd /usr/lib/python3/dist-packages; rm -rf {_OPTIONAL}
        """)

    def run(self, script):
        apart = ["unshare", "--mount", "--net", "--pid", "--fork", "--mount-proc", "--root"]
        unguarded(*apart, self.path, "env", "-i", "PATH=/usr/sbin:/usr/bin", "sh", "-ec", script)

    def bake(self, artefact):
        """With the diskimage-builder element's own scripts."""
        hooks = self.path / "tmp/in_target.d"
        variables = f"TMP_HOOKS_PATH={hooks}", f"DIB_COLLECTAGENT_FILE={artefact}"
        unguarded("env", *variables, *ELEMENT.glob("extra-data.d/*"))
        shutil.copytree(ELEMENT / "install.d", hooks / "install.d")
        self.run("/tmp/in_target.d/install.d/*; rm -r /tmp/in_target.d")
        return self

    def bake_first_release(self):
        """As its README says."""
        work = self.path / "tmp/release"
        work.mkdir()
        unguarded("git", "archive", "-o", work / "source.tar", FIRST_RELEASE, cwd=PROJECT)
        shutil.unpack_archive(work / "source.tar", work / "source")
        pip = [sys.executable, "-m", "pip", "-q"]
        unguarded(*pip, "wheel", "--no-deps", "./source", cwd=work)
        python = os.readlink(self.path / "usr/bin/python3").removeprefix("python")
        wheels = "--only-binary=:all:", f"--python-version={python}"
        unguarded(*pip, "download", *wheels, *work.glob("*.whl"), cwd=work)
        self.run("""
            python3 -m venv /opt/collectagent
            /opt/collectagent/bin/pip install -q --no-index /tmp/release/*.whl
            ln -s /opt/collectagent/bin/collectagent /usr/local/bin/
            /usr/local/bin/collectagent install-service
            systemctl enable collectagent
            rm -r /tmp/release
        """)
        return self

    def image(self):
        image = self.path.with_suffix(".img")
        unguarded("mke2fs", "-qt", "ext4", "-E", "lazy_itable_init=0", "-d", self.path, image, "1G")
        shutil.rmtree(self.path)
        return image
