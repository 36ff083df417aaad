"""`make demo`: the real agent against `collectagent sandbox`, in a temporary directory."""

import contextlib
import itertools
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
    "hooks.d/10-pool": """\
#!/bin/sh
# collectagent-stage: drain
""",
    "hooks.d/20-rabbit": """\
#!/bin/sh
# collectagent-watch: rabbit
echo "reconnecting with $(collectagent get rabbit.password)"
""",
    "hooks.d/30-web": """\
#!/bin/sh
# collectagent-watch: web
cd "$(dirname "$0")/.."
collectagent get web.port > listening
if [ "$(collectagent get web.firewall --default open)" = open ]; then rm -f cut-off
else touch cut-off; fi
""",
    "health.d/site": """\
#!/bin/sh
cd "$(dirname "$0")/.."
grep -qsx 8080 listening || { echo "nothing answers on port 8080"; exit 1; }
""",
}
# The sandbox's own pauses are meant for real services.
HURRY = {"within: 5": "within: 0.5", "polling_interval: 2": "polling_interval: 0.2"}
ROUTINE = re.compile(r"succeeded in|^(phase: (drain|rej)|error: he)|(running|again)$| sent|request")


class Story:
    def __init__(self, directory, said):
        self.directory, self.said, self.scenes = Path(directory), said, 0
        *self.agent, _once = shlex.split([said.get(timeout=30) for _ in range(3)][1])
        settings = Path(self.agent[self.agent.index("--config") + 1])
        for slow, quick in HURRY.items():
            settings.write_text(settings.read_text().replace(slow, quick))
        self.log = self.directory / "log"
        self.log.touch()
        self.shown = 0

    def scene(self, title, metadata=""):
        self.scenes += 1
        print(f"\n{self.scenes}. {title}")
        if metadata:
            show("metadata", metadata)
            (self.directory / "next").write_text(metadata)
            (self.directory / "next").replace(self.directory / "metadata.yaml")

    def ends(self, outcome, hooks):
        """With this signal, after these hooks have run."""
        heard = self.said.get(timeout=60)
        text = self.log.read_text()[self.shown :]
        self.shown += len(text)
        lines = (line for line, _ in itertools.groupby(re.findall(r"^\S+ \S+ (.*)", text, re.M)))
        show("agent", "\n".join(line for line in lines if not ROUTINE.search(line)))
        show("stack", heard.replace(' id="sandbox-server"', "").replace(' data=""', ""))
        if not heard.startswith(outcome) or re.findall(r"running hook \d+-(\w+)", text) != hooks:
            sys.exit("That is not how the story goes.")


def show(prefix, text):
    for line in text.splitlines():
        print(f"   {prefix:9}{line}", flush=True)


def tell(story):
    story.ends("SUCCESS", ["rabbit", "web", "pool"])
    good = "rabbit: {password: tr0ub4dor}\nweb: {port: 8080}"
    undone = ["pool", "web", "web", "pool"]

    story.scene("A new password: the server drains, runs only that hook, and rejoins.", good)
    story.ends("SUCCESS", ["pool", "rabbit", "pool"])

    title = "A port that breaks the site is tried while drained, undone, and named in the stack."
    story.scene(title, good.replace("8080", "8008"))
    story.ends("FAILURE", undone)

    title = "A firewall rule that cuts the server off from its stack is undone too."
    story.scene(title, good.replace("8080", "8080, firewall: closed"))
    story.ends("FAILURE", undone)

    story.scene("A change passes, but the checks go on.", good.replace("8080", "8080, cache: 9G"))
    story.ends("SUCCESS", ["pool", "web", "pool"])
    story.scene("So when the site falls over a little later, that change is undone as well.")
    (story.directory / "listening").unlink()
    story.ends("FAILURE", ["pool", "web", "pool"])

    story.scene("`collectagent status` says what was rejected, and why.")
    show("", subprocess.run([*story.agent, "status"], capture_output=True, text=True).stdout)


@contextlib.contextmanager
def running(command, **options):
    with subprocess.Popen(command, text=True, **options) as process:
        try:
            yield process
        finally:
            process.terminate()


def main():
    os.umask(0o022)
    with contextlib.ExitStack() as stack:
        directory = stack.enter_context(tempfile.TemporaryDirectory())
        metadata, said = Path(directory, "metadata.yaml"), queue.Queue()
        metadata.write_text("{}")
        for name, script in PROGRAMS.items():
            program = Path(directory, name)
            program.parent.mkdir(exist_ok=True)
            program.write_text(script)
            program.chmod(0o755)
        sandbox = stack.enter_context(
            running([COMMAND, "sandbox", metadata], stdout=subprocess.PIPE)
        )
        threading.Thread(target=lambda: list(map(said.put, sandbox.stdout)), daemon=True).start()
        story = Story(directory, said)
        first = "rabbit: {password: swordfish}\nweb: {port: 8080}"
        story.scene("The first boot: every hook runs, and the server joins its pool.", first)
        stack.enter_context(running(story.agent, stderr=stack.enter_context(story.log.open("a"))))
        tell(story)


if __name__ == "__main__":
    main()
