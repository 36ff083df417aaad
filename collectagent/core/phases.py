"""The two state machines: the life of a change, and the life of a slot in a rollout."""

from __future__ import annotations

from enum import Enum


class Phase(str, Enum):
    """Where a server is in the life of a change."""

    STEADY = "steady"  # Everything has passed on the newest data.
    WAITING = "waiting"  # A change waits for its turn, and the last good version stays in force.
    DRAINING = "draining"  # The server is leaving its pool.
    APPLYING = "applying"  # Steps are due.
    CHECKING = "checking"  # The health checks have yet to pass.
    CONFIRMING = "confirming"  # The sources have yet to answer on a new connection.
    REJOINING = "rejoining"  # The server is going back into its pool.
    WATCHING = "watching"  # The change has passed, and the checks go on.
    UNDOING = "undoing"  # The last good version is being put back.
    REJECTED = "rejected"  # It is back, and stays in force until there is news.


# The first row of a phase whose condition holds is taken, until none does. `situation.Situation`
# defines the conditions, and `change` says what happens on the way.
CHANGE: dict[Phase, tuple[tuple[str, Phase], ...]] = {
    Phase.STEADY: (
        ("must_go_back", Phase.UNDOING),
        ("must_wait", Phase.WAITING),
        ("is_unsettled", Phase.APPLYING),
    ),
    Phase.WAITING: (
        ("must_go_back", Phase.UNDOING),
        ("must_drain", Phase.DRAINING),
        ("has_nothing_to_wait_for", Phase.APPLYING),
    ),
    Phase.DRAINING: (
        ("must_go_back", Phase.UNDOING),
        ("has_lost_its_turn", Phase.REJOINING),
        ("is_drained", Phase.APPLYING),
    ),
    Phase.APPLYING: (
        ("must_go_back", Phase.UNDOING),
        ("must_wait", Phase.WAITING),
        ("must_drain", Phase.DRAINING),
        ("has_run_its_steps", Phase.CHECKING),
    ),
    Phase.CHECKING: (
        ("must_go_back", Phase.UNDOING),
        ("must_apply", Phase.APPLYING),
        ("is_healthy", Phase.CONFIRMING),
    ),
    Phase.CONFIRMING: (
        ("must_go_back", Phase.UNDOING),
        ("must_start_over", Phase.APPLYING),
        ("has_contact", Phase.REJOINING),
    ),
    Phase.REJOINING: (
        ("is_reprieved", Phase.APPLYING),  # Only in this phase can a rejoin be seen to be stuck.
        ("must_go_back", Phase.UNDOING),
        ("must_start_over", Phase.APPLYING),
        ("is_back", Phase.REJECTED),
        ("must_wait", Phase.WAITING),
        ("has_passed", Phase.WATCHING),
    ),
    Phase.WATCHING: (
        ("must_go_back", Phase.UNDOING),
        ("must_wait", Phase.WAITING),
        ("is_unsettled", Phase.APPLYING),
        ("has_watched", Phase.STEADY),
    ),
    Phase.UNDOING: (
        ("is_reprieved", Phase.APPLYING),
        ("has_run_its_steps", Phase.CHECKING),
    ),
    Phase.REJECTED: (
        ("is_reprieved", Phase.APPLYING),
        ("has_work", Phase.UNDOING),
    ),
}


class SlotPhase(str, Enum):
    """How far a server has got with one slot. It is on disk before the lock is asked."""

    ASKED = "asked"  # The lock may or may not have granted it.
    READY = "ready"  # It is held and unused, so it can be given back at any time.
    CHANGING = "changing"  # It is held, and is kept until the server is healthy and in its pool.
    LOST = "lost"  # The server is changing or broken, and the lock does not list it.
    FREEING = "freeing"  # The lock has yet to confirm that it is gone.


# By phase and event. Any other event leaves the slot as it is.
SLOT: dict[tuple[SlotPhase, str], SlotPhase] = {
    (SlotPhase.ASKED, "granted"): SlotPhase.READY,
    (SlotPhase.ASKED, "needless"): SlotPhase.FREEING,
    (SlotPhase.ASKED, "broken"): SlotPhase.LOST,
    (SlotPhase.READY, "denied"): SlotPhase.ASKED,
    (SlotPhase.READY, "used"): SlotPhase.CHANGING,
    (SlotPhase.READY, "needless"): SlotPhase.FREEING,
    (SlotPhase.CHANGING, "denied"): SlotPhase.LOST,
    (SlotPhase.CHANGING, "finished"): SlotPhase.FREEING,
    (SlotPhase.LOST, "granted"): SlotPhase.CHANGING,
    (SlotPhase.LOST, "finished"): SlotPhase.FREEING,
}
