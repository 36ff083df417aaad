"""`make demo`: the real agent against `collectagent sandbox`, in a temporary directory."""

import os
import queue
import re
import shlex
import subprocess
import sys
import tempfile
import threading
from pathlib import Path

COMMAND = str(Path(sys.executable).with_name("collectagent"))
PROGRAMS = {
    "hooks.d/10-rabbit": """\
#!/bin/sh
# collectagent-watch: rabbit
echo "reconnecting to $(collectagent get rabbit.host) with $(collectagent get rabbit.password)"
echo connected > "$COLLECTAGENT_OUTPUT"
""",
    "hooks.d/20-web": """\
#!/bin/sh
# collectagent-watch: web
port=$(collectagent get web.port)
[ "$port" -lt 65536 ] || { echo "cannot listen on port $port" >&2; exit 1; }
echo "listening on port $port"
""",
    "health.d/site": """\
#!/bin/sh
[ "$(collectagent get web.port)" = 8080 ] || { echo "nothing answers on port 8080" >&2; exit 1; }
""",
}
# Each scene: its title, the metadata, the exit status, the hooks that run, and the signal.
SCENES = [
    (
        "The first boot: every hook runs, and the stack hears SUCCESS.",
        "rabbit: {host: 10.0.0.5, password: swordfish}\nweb: {port: 8080}",
        (0, ["10-rabbit", "20-web"], "SUCCESS"),
    ),
    (
        "The same data in another order: nothing runs.",
        "web: {port: 8080}\nrabbit: {password: swordfish, host: 10.0.0.5}",
        (0, [], None),
    ),
    (
        "A new password: only the hook that watches it runs, and the log does not show it.",
        "web: {port: 8080}\nrabbit: {password: tr0ub4dor, host: 10.0.0.5}",
        (0, ["10-rabbit"], None),
    ),
    (
        "An impossible port: the hook fails, the old port comes back, and the stack hears why.",
        "web: {port: 80800}\nrabbit: {password: tr0ub4dor, host: 10.0.0.5}",
        (1, ["20-web", "20-web"], "FAILURE"),
    ),
    (
        "The stack goes back too: the server is there already, so nothing runs.",
        "web: {port: 8080}\nrabbit: {password: tr0ub4dor, host: 10.0.0.5}",
        (0, [], "SUCCESS"),
    ),
    (
        "A port that applies, but breaks the site: the health check catches it, and it is undone.",
        "web: {port: 8008}\nrabbit: {password: tr0ub4dor, host: 10.0.0.5}",
        (1, ["20-web", "20-web"], "FAILURE"),
    ),
]


def show(prefix, text):
    for line in text.splitlines():
        print(f"   {prefix:9}{line}", flush=True)


def run(command):
    done = subprocess.run(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True)
    show("agent", done.stdout + f"(exit status {done.returncode})")
    return done


def tell(metadata, said):
    said.get(timeout=30)
    once = shlex.split(said.get(timeout=30))
    for number, (title, text, (status, hooks, outcome)) in enumerate(SCENES, 1):
        print(f"\n{number}. {title}")
        metadata.write_text(text)
        show("metadata", text)
        done = run(once)
        ran = re.findall(r"running hook (\S+)", done.stdout)
        heard = said.get(timeout=30) if outcome else ""
        show("stack", heard)
        if (done.returncode, ran) != (status, hooks) or not heard.startswith(outcome or ""):
            sys.exit("That is not how the story goes.")
    print(f"\n{len(SCENES) + 1}. `collectagent status` says what was rejected, and why.")
    run([*once[:-1], "status"])


def main():
    os.umask(0o022)
    with tempfile.TemporaryDirectory() as directory:
        metadata = Path(directory, "metadata.yaml")
        metadata.write_text("{}")
        for name, script in PROGRAMS.items():
            program = Path(directory, name)
            program.parent.mkdir(exist_ok=True)
            program.write_text(script)
            program.chmod(0o755)
        said = queue.Queue()
        command = [COMMAND, "sandbox", "--rollback", metadata]
        with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as sandbox:
            threading.Thread(
                target=lambda: list(map(said.put, sandbox.stdout)), daemon=True
            ).start()
            try:
                tell(metadata, said)
            finally:
                sandbox.terminate()


if __name__ == "__main__":
    main()
