"""From a Python with nothing installed to the first SUCCESS, with the files served on loopback."""

import contextlib
import os
import statistics
import sys
import tempfile
import time
from pathlib import Path

from bench.table import Table, spread
from tests.fakes import Sandbox
from tests.harness import Server
from tests.interop import artefacts, peers
from tests.interop.installing import unguarded

MOST_RATIO = 0.1
ROUNDS = 5
_PYTHON = Path(sys.base_prefix, "bin/python3")
_CHAIN = " ".join(peers.REQUIREMENTS)
_OURS = """
curl -fsSL "$URL/collectagent.pyz" -o ca.pyz
echo "$SUM  ca.pyz" | sha256sum -c
"$PYTHON" ca.pyz --once
"""
# The collector is named, because the defaults include the cloud's metadata service.
_PEER = f"""
"$PYTHON" -m venv venv
venv/bin/pip --isolated install -q --no-cache-dir --no-index --find-links "$URL/" {_CHAIN}
venv/bin/os-collect-config --config-file peer.conf --cachedir cache --backup-cachedir backup \\
    --one-time cfn
"""
_PEERS_HOOK = """#!/bin/sh -e
handle=$(venv/bin/os-apply-config --key completion-handle --type raw)
curl -fsS -X PUT -H Content-Type: "$handle" \\
    -d '{"Status": "SUCCESS", "Reason": "done", "UniqueId": "1", "Data": ""}'
"""


def run():
    with tempfile.TemporaryDirectory() as directory:
        unguarded(sys.executable, artefacts.PROJECT / "packaging/build.py", directory, "pyz")
        unguarded(sys.executable, "-m", "pip", "wheel", "-q", "-w", directory, *peers.REQUIREMENTS)
        with artefacts.served(artefacts.Files(Path(directory))) as files:
            rounds = [[_boot(files, script) for script in (_PEER, _OURS)] for _ in range(ROUNDS)]
        wheels = sum(path.stat().st_size for path in files.directory.glob("*.whl"))
        single = files.path("pyz").stat().st_size
    table = Table("", "Peer, with pip", "The single file", "Ratio", "Target")
    (their_time, their_cpu), (our_time, our_cpu) = (zip(*side) for side in zip(*rounds))
    ratio = statistics.median(our_time) / statistics.median(their_time)
    cells = "To the first SUCCESS", spread(their_time, "s"), spread(our_time, "s"), f"{ratio:.3f}"
    table.judge(*cells, target=f"at most {MOST_RATIO}", met=ratio <= MOST_RATIO)
    ratio = statistics.median(our_cpu) / statistics.median(their_cpu)
    table.add("CPU", spread(their_cpu, "s"), spread(our_cpu, "s"), f"{ratio:.3f}", "")
    table.add(
        "Fetched", *(f"{n / 1e6:.1f} MB" for n in (wheels, single)), f"{single / wheels:.3f}", ""
    )
    return table


def _boot(files, script):
    """The seconds until the sandbox has its SUCCESS, and those of CPU until the script ends."""
    with (
        tempfile.TemporaryDirectory() as root,
        Sandbox({}) as sandbox,
        contextlib.closing(Server(root)) as server,
    ):
        sandbox.metadata = {"completion-handle": sandbox.new_handle()}
        server.boot(sandbox.block())
        server.write("/etc/collectagent/hooks.d/50-app", "#!/bin/sh\n", 0o755)
        server.write("/hook", _PEERS_HOOK, 0o755)
        cfn = "".join(f"{name} = {value}\n" for name, value in sandbox.block()["cfn"].items())
        server.write("/peer.conf", f"[DEFAULT]\ncommand = ./hook\n[cfn]\n{cfn}")
        env = {"PATH": os.defpath, "HOME": root, "COLLECTAGENT_ROOT": root, "PYTHON": _PYTHON}
        env |= {"URL": files.url, "SUM": files.sha256("pyz")}
        os.sync()  # Or one side would wait for what the other has left unwritten.
        started, cpu = time.monotonic(), _cpu_of_children()
        with server.start("-ec", script, command="sh", cwd=root, env=env) as shell:
            while not sandbox.signals and shell.poll() is None:
                time.sleep(0.005)
            seconds = time.monotonic() - started
        if [signal.success for signal in sandbox.signals] != [True]:
            sys.exit(f"no SUCCESS came:\n{shell.log()}")
        return seconds, _cpu_of_children() - cpu


def _cpu_of_children():
    times = os.times()
    return times.children_user + times.children_system
