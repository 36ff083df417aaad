"""What befalls a server's steps, and what an operator does to its agent. Each takes a fleet."""

from collectagent.core.facts import Mode
from tests.simulator.server import hook

_HOOKS = ("hook 10-drain", "hook 20-mount", "hook 30-stop", "hook 50-restart", "hook 90-start")


def trouble_the_pool(fleet):
    """Its balancer is in trouble for so long that updates come and go meanwhile."""
    ending = fleet.chance.choice(["failed", "not ready"])
    server = fleet.victim(f"its balancer is to be {ending}").server
    server.troubles |= {step.label: [ending] * 20 for step in server.drains[-1:]}
    fleet.at(fleet.chance.uniform(1, 10), type(fleet).update_again)


def trouble_any_step(fleet):
    label = fleet.chance.choice([*_HOOKS, "templates", "undo", "cfn-init", "health"])
    endings = ["failed", "interrupted", *["not ready", "rebooting"] * (label in _HOOKS)]
    ending = fleet.chance.choice(endings)
    count = 1 if ending == "rebooting" else fleet.chance.choice([1, 3, 20])
    fleet.victim(f"{label} is to be {ending} {count} times").server.troubles[label] = [
        ending
    ] * count


def mislay_the_drain_hooks(fleet):
    """Not beside damaged state or `--force`, after which nothing shows that it owes a rejoin."""
    agent = fleet.victim("its drain hooks are to be moved away")
    if not agent.server.keeps_its_drains:
        _for_a_while(fleet, agent, "has_its_drains", False)


def spoil_a_hook(fleet):
    label = fleet.chance.choice(_HOOKS)
    _for_a_while(fleet, fleet.victim(f"{label} is not executable"), "spoilt", label)


def add_a_hook(fleet):
    added = hook("95-added", stage=fleet.chance.choice(["", "drain"]))
    server = fleet.victim("edited").server
    server.added = server.added or [added]
    fleet.note(f"it has the hook 95-added, of the stage {server.added[0].stage!r}")


def stop(fleet):
    agent = fleet.victim("is told to stop")
    agent.server.is_stopping = bool(agent.turns)


def force(fleet):
    agent = fleet.victim("edited")
    fleet.note("it runs with --force")
    agent.server.has_its_drains = agent.server.keeps_its_drains = True
    agent.order, fleet.books.is_lock_tampered = Mode(once=True, force=True), True
    fleet.restart_agent(agent)


def _for_a_while(fleet, agent, name, value):
    def mend(_fleet):
        setattr(agent.server, name, getattr(type(agent.server), name))
        agent.wake(0)

    setattr(agent.server, name, value)
    fleet.at(fleet.chance.uniform(1, 15), mend)


ALL = (
    *(trouble_the_pool, trouble_any_step, spoil_a_hook) * 2,
    *(mislay_the_drain_hooks, add_a_hook, stop, force),
)
