"""Seeded mishandling of a real server: no command crashes or hangs, and a mended server converges.

The simulator does this to the core. Here the disk, the steps and every command are the real ones.
MISHANDLINGS=2000 runs that many.
"""

import os
import random

import pytest

from tests.fakes.etcd import Etcd
from tests.harness import deployment
from tests.promises.web import CHECK, TEMPLATE, Web, update

HEALTH = "/etc/collectagent/health.d/up"
RUNS = [
    *("pool drain", "pool rejoin", "web change", "web rollback", "web retry", "web drift"),
    *("all change", "all rollback", "all retry"),
]
MISDEEDS = [
    *("exit 1", "exit 75", "kill -9 $PPID; exit", "kill $PPID; sleep 60", "collectagent reboot"),
    *("collectagent pause", "collectagent signal --failure", "rm etc/web.conf", "> etc/web.conf"),
]
SCRIPTS = [
    *("true", "exit 1", "kill -9 $PPID", 'echo bad > "$COLLECTAGENT_ROOT/serving"'),
    "[ $COLLECTAGENT_REASON = reboot ] || collectagent reboot",
]
SPOILINGS = {
    "flips the run bit of": lambda path: path.chmod(path.stat().st_mode ^ 0o111),
    "opens": lambda path: path.chmod(0o777),
    "saves with CRLF": lambda path: path.write_bytes(path.read_bytes().replace(b"\n", b"\r\n")),
    "adds a line to": lambda path: path.write_bytes(path.read_bytes() + b"\n"),
    "empties": lambda path: path.write_text(""),
    "removes": lambda path: path.unlink(),
}
SETTINGS = [
    *({"on_failure": "retry"}, {"on_failure": "rollback"}, {"drift": "repair"}),
    *({"ignore": ["web"]}, {"ignore": []}),
]
LOOKS = [
    *("status", "status --json", "status --prometheus", "check", "logs", "history", "diff"),
    *("render", "get web", "rollout", "--once --dry-run", "--once --dry-run --force"),
]
ORDERS = [
    *("pause", "resume", "resume", "rollback --timeout 0", "--once --force --timeout 0"),
    *(f"rerun {name} --timeout 0" for name in ("10-pool", "50-web", "templates", "health", "d")),
    "rollout release server-1",
]


class Operator:
    """What it does is printed, so that pytest tells the story of a failure."""

    def __init__(self, web, chance):
        self.web, self.server, self.chance = web, web.server, chance

    def run(self, words):
        done = self.server.run(*words.split(), expect=None)
        print(f"$ collectagent {words}: {done.returncode}\n{done.stderr}")
        return done.returncode

    def furnish(self):
        print("puts every step in order")
        self.server.write(TEMPLATE, "{{web}}")
        self.server.write(HEALTH, CHECK, 0o755)
        self.web.hook("10-pool", stage="drain")
        self.web.hook("50-web", "cp etc/web.conf serving", watch="/etc/web.conf")
        self.web.hook("70-all")

    def update(self):
        number, sandbox = self.chance.randrange(1000), self.web.sandbox
        value = self.chance.choice([f"good{number}", f"bad{number}", "one"])
        scripts = self.chance.sample(SCRIPTS, self.chance.random() < 0.25)
        print("publishes", value, scripts)
        update(sandbox, value, deployments=[deployment(sandbox, "d", text) for text in scripts])

    def spoil_a_file(self):
        others = map(self.server.path, (HEALTH, TEMPLATE, "/etc/web.conf"))
        self._spoil([*self.server.hooks.iterdir(), *others], list(SPOILINGS))

    def damage_the_state(self):
        """Not what is under `run`, which has links to the real command."""
        state = self.server.state
        self._spoil([*state.glob("*.json"), *state.glob("*/*.json")], ["empties", "removes"])

    def rig_a_hook(self):
        run, misdeed = self.chance.choice(RUNS), self.chance.choice(MISDEEDS)
        print("rigs", self.web.on(run, misdeed, once=self.chance.random() < 0.6).read_text(), run)

    def configure(self):
        print("sets", settings := self.chance.choice(SETTINGS))
        self.web.configure(**settings)

    def reboot(self):
        print("reboots")
        self.server.reboot()

    def order(self):
        self.run(self.chance.choice(ORDERS))

    def mishandle(self):
        likely = [self.update, self.spoil_a_file, self.rig_a_hook] * 3
        rare = [self.damage_the_state, self.configure, self.reboot, self.order, self.furnish]
        for deed in self.chance.choices([*likely, *rare], k=self.chance.randint(1, 3)):
            deed()
        for words in self.chance.sample([*self.chance.sample(LOOKS, 1), "--once --timeout 0"], 2):
            self.run(words)

    def mend(self):
        for rigging in self.server.root.glob("on-*"):
            rigging.unlink()
        self.furnish()
        self.web.configure(ignore=[])
        self.run("resume")
        self.reboot()

    def _spoil(self, paths, ways):
        if found := sorted(path for path in paths if path.is_file()):
            print(how := self.chance.choice(ways), path := self.chance.choice(found))
            SPOILINGS[how](path)


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(int(os.environ.get("MISHANDLINGS", "12"))))
def test_a_mended_server_converges(bare_server, sandbox, seed):
    web, chance = (
        Web(bare_server, sandbox, reboot_command=["true"], stop_grace=0),
        random.Random(seed),
    )
    with Etcd() as etcd:
        if seed % 2:
            web.configure(rollout={"group": "web", "etcd": [etcd.url]})
        (operator := Operator(web, chance)).furnish()
        update(sandbox, "one")
        for _ in range(chance.randint(4, 10)):
            operator.mishandle()
        operator.mend()
        update(sandbox, "final")
        assert [operator.run("--once --timeout 0") for _ in range(2)][-1] == 0
        assert (web.serving, web.heard) == ("final", "SUCCESS")
        assert web.trace().rpartition("pool ")[2].startswith("rejoin")
        assert web.once() == ""
