"""A whole machine under QEMU. It is emulated, so it shows order and durability, never speed."""

import base64
import json
import socket
import subprocess
import time
import uuid
from pathlib import Path

from tests.boot import images
from tests.interop.cloud import DEVCLOUD
from tests.interop.installing import unguarded

PATIENCE = 900
HOST = "10.0.2.100"  # Where the guest finds the ports that it is given.
# The driver of NVMe is built into the kernel, so no initrd is needed. The rest saves time:
# above all norandmaps, with which code that QEMU has translated for one process serves the next.
_KERNEL_OPTIONS = (
    "root=/dev/nvme0n1 rw rootwait console=ttyS0 net.ifnames=0 apparmor=0 audit=0 mitigations=off "
    "cryptomgr.notests init_on_alloc=0 no_timer_check nowatchdog tsc=reliable norandmaps quiet"
)


class Machine:
    def __init__(self, directory, image, ports):
        """It boots a copy of `image`, and reaches those ports of this machine and nothing else."""
        self.directory, self.disk, self._ports = directory, directory / "disk.img", ports
        self.instance = str(uuid.uuid4())
        self.is_shared = False  # By several tests.
        self._qemu = None
        unguarded("cp", "--sparse=always", image, self.disk)

    def give(self, user_data=None):
        """Its config drive, as Nova would."""
        drive = self.directory / "drive/openstack/latest"
        drive.mkdir(parents=True)
        (drive / "meta_data.json").write_text(json.dumps({"uuid": self.instance}))
        if user_data:
            (drive / "user_data").write_text(user_data)
        label = "-quiet", "-rock", "-joliet", "-volid", "config-2"
        unguarded("genisoimage", *label, "-o", "drive.iso", "drive", cwd=self.directory)
        return self

    @property
    def is_on(self):
        return self._qemu is not None and self._qemu.poll() is None

    def start(self):
        forwards = (f"guestfwd=tcp:{HOST}:{p}-cmd:socat - TCP:127.0.0.1:{p}" for p in self._ports)
        devices = """
            -nodefaults -display none -accel tcg -machine q35 -m 768 -no-reboot
            -drive id=root,file=disk.img,format=raw,if=none,cache=none
            -device nvme,drive=root,serial=root
            -drive file=drive.iso,format=raw,if=virtio,readonly=on
            -device virtio-net-pci,netdev=net,romfile= -device virtio-rng-pci
            -chardev file,id=console,path=console.log,append=on -serial chardev:console
            -chardev socket,id=obey,path=obey,server=on,wait=off
            -device virtio-serial-pci -device virtserialport,chardev=obey,name=obey
        """
        network = ",".join(["user,id=net,restrict=on,ipv6=off", *forwards])
        boot = "-kernel", images.kernel(), "-append", _KERNEL_OPTIONS, "-netdev", network
        command = ["qemu-system-x86_64", *devices.split(), *boot]
        self._qemu = subprocess.Popen(command, cwd=self.directory, stdin=subprocess.DEVNULL)
        deadline = time.monotonic() + PATIENCE
        while self._ask("true", 5) is None:  # What is sent to it early is lost.
            assert self.is_on and time.monotonic() < deadline, f"see {self.directory}/console.log"
            time.sleep(1)
        return self

    def run(self, script, expect=0):
        """As root, under `sh -e`. Returns all that it printed."""
        answer = self._ask(script, PATIENCE)
        assert answer, f"no answer to {script}"
        assert expect in (None, answer[0]), f"status {answer[0]} from {script}:\n{answer[1]}"
        return answer[1].strip()

    def wait_for(self, condition):
        self.run(f"until {condition}; do sleep 2; done")

    def wait_until_off(self):
        """A reboot ends QEMU too, because an emulated warm reset can stall."""
        self._qemu.wait(PATIENCE)

    def shut_down(self):
        self._ask("systemctl --no-block poweroff", PATIENCE)
        self.wait_until_off()

    def cut_power(self):
        """The disk is raw and uncached, so just what the guest had not written out is lost."""
        if self._qemu:
            self._qemu.kill()
            self._qemu.wait()

    def journal(self):
        units = "-u collectagent -u collectagent-restart -u cfn-hup -u cloud-final"
        script = f"journalctl -q --no-hostname {units}; tail -n 20 /var/log/cloud-init-output.log"
        return (self._ask(script, 60) or (0, "The machine is off."))[1]

    def _ask(self, script, seconds):
        """The status and the output, or None if there was no answer."""
        tag = uuid.uuid4().hex.encode()
        try:
            with socket.socket(socket.AF_UNIX) as channel:
                channel.settimeout(seconds)
                channel.connect(str(self.directory / "obey"))
                channel.sendall(b"%s %s\n" % (tag, base64.b64encode(script.encode())))
                for line in channel.makefile("rb"):
                    if line.startswith(tag):
                        _, status, output = line.split(b" ", 2)
                        return int(status), base64.b64decode(output).decode(errors="replace")
        except OSError:
            pass
        return None


def heats_user_data(cloud, metadata, user_data):
    """The MIME document that carries both to cloud-init, made by Heat's own code."""
    where = "from control import layout; print(layout.VENV)"
    python = Path(unguarded("python3", "-c", where, cwd=DEVCLOUD).strip(), "bin/python")
    script = Path(__file__).with_name("user_data.py")
    return unguarded(python, script, cloud.cfn_url, json.dumps(metadata), user_data)
