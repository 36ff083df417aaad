"""This machine's root under an overlay, with no network and a systemd of its own. It needs root.

The manager is a user's, since a system's would want the machine's control groups. Stand-ins for
systemctl and systemd-run send everything to it.
"""

import subprocess
from pathlib import Path

from tests.harness import PATIENCE, eventually

_NAMESPACES = ["unshare", "--mount", "--net", "--pid", "--fork", "--kill-child"]
_ENV = {"PATH": "/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin", "HOME": "/root", "LANG": "C.UTF-8"}
_ENTER = """
mount -t tmpfs tmpfs "$1"
cd "$1"
mkdir changes work root
mount -t overlay -o lowerdir=/,upperdir=changes,workdir=work overlay root
mount -t proc proc root/proc
mount -t tmpfs tmpfs root/dev
mknod -m 666 root/dev/null c 1 3
mknod -m 666 root/dev/urandom c 1 9
mknod -m 666 root/dev/random c 1 8
ln -s /proc/self/fd root/dev/fd
for directory in run sys tmp; do mount -t tmpfs -o mode=755 tmpfs root/$directory; done
mkdir root/dist
mount --bind -o ro "$2" root/dist
script=$3
shift 3
for directory; do
    mkdir -p "root$directory"
    mount --bind -o ro "$directory" "root$directory"
done
exec chroot root bash -ec "$script"
"""
# It all ends when the test closes this script's input.
_START = r"""
chmod 1777 /tmp
rm -rf /usr/sbin/policy-rc.d /etc/systemd/system/* /var/lib/man-db/auto-update /var/lib/apt/lists/*
rm -rf /etc/dpkg/dpkg.cfg.d/* /etc/apt/apt.conf /etc/apt/apt.conf.d/* /etc/apt/preferences.d/*
mkdir -p /run/systemd/system /run/units /run/manager /sys/fs/cgroup
mount -t tmpfs tmpfs /sys/fs/cgroup
for group in init.scope app.slice/{collectagent{,-once,-restart},cfn-hup,app}.service; do
    mkdir -p /sys/fs/cgroup/systemd/$group
    ln -s /dev/null /sys/fs/cgroup/systemd/$group/cgroup.procs
done
for target in default basic sysinit network-online; do
    printf '[Unit]\nDefaultDependencies=no\n' > /run/units/$target.target
done
mkdir /run/units/service.d
printf '[Service]\nStandardOutput=append:/run/log\n' > /run/units/service.d/log.conf
mv /usr/bin/systemctl /usr/bin/systemd-run /run
cat > /usr/bin/systemctl <<'EOF'
#!/bin/sh
export XDG_RUNTIME_DIR=/run/manager
now= words=
for word; do
    case $word in --now) now=yes ;; --system) ;; *) words="$words $word" ;; esac
done
case "$words " in
    *' enable '*|*' disable '*|*' preset '*|*' is-enabled '*)
        /run/systemctl --root=/ $words || exit ;;
    *) exec /run/systemctl --user $words ;;
esac
[ -n "$now" ] || exit 0
/run/systemctl --user daemon-reload
exec /run/systemctl --user $(echo "$words" | sed 's/ enable/ start/; s/ disable/ stop/')
EOF
cat > /usr/bin/systemd-run <<'EOF'
#!/bin/sh
XDG_RUNTIME_DIR=/run/manager exec /run/systemd-run --user "$@"
EOF
chmod 755 /usr/bin/systemctl /usr/bin/systemd-run
export XDG_RUNTIME_DIR=/run/manager
export SYSTEMD_UNIT_PATH=/run/manager/systemd/transient:/run/units:/etc/systemd/system
SYSTEMD_UNIT_PATH+=:/lib/systemd/system
/lib/systemd/systemd --user </dev/null >&2 &
until [ -S /run/manager/systemd/private ]; do kill -0 $!; sleep .05; done
echo ready
read -r _
"""


class ScratchRoot:
    def __init__(self, mount_point, dist, needed=()):
        """It sees the directory `dist` as /dist, and those in `needed` under their own names."""
        needed = [path for path in needed if Path(path).stat().st_dev != Path("/").stat().st_dev]
        self._process = subprocess.Popen(
            [*_NAMESPACES, "sh", "-ec", _ENTER, "-", mount_point, dist, _START, *needed],
            env=_ENV,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
        )
        assert self._process.stdout.readline() == b"ready\n", "it needs root, and Debian's systemd"
        pid = self._process.pid
        self._first = Path(f"/proc/{pid}/task/{pid}/children").read_text().strip()

    def close(self):
        print(self.run("cat /run/log", expect=None))  # Shown if the test has failed.
        self._process.communicate()

    def run(self, script, expect=0):
        """Under `sh -e`. Returns all that it printed."""
        done = self._run(script)
        assert expect in (None, done.returncode), f"{done.returncode} from {script}:\n{done.stdout}"
        return done.stdout.strip()

    def holds(self, condition):
        return self._run(condition).returncode == 0

    def wait_for(self, condition):
        eventually(lambda: self.holds(condition), condition, pause=0.1)

    def write(self, path, text, mode="644"):
        self._run(f"install -D -m {mode} /dev/fd/0 {path}", text).check_returncode()

    def _run(self, script, given=""):
        enter = ["nsenter", "--target", self._first, "--mount", "--net", "--pid", "--root", "--wd"]
        return subprocess.run(
            [*enter, "sh", "-ec", script],
            env=_ENV,
            input=given,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
            timeout=3 * PATIENCE,
            check=False,
        )
