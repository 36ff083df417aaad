"""What a decision can ask of the world. The loop carries these out in their order."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Literal, NamedTuple, Union

from collectagent.core.facts import Job, Task
from collectagent.core.group import Claim
from collectagent.core.records import Cursor, Marker, Signal
from collectagent.metadata.document import Document


class Save(NamedTuple):
    """Store the state, after a sync of whatever the steps have written."""

    lazily: bool = False  # Then not at the price of that sync: one is to serve many steps.
    after_sync: bool = False  # Even if no cursor says that a step has written anything.


class Note(NamedTuple):
    """Store only these cursors."""

    cursors: Mapping[str, Cursor]
    unsynced: bool = False  # A power cut could still make them untrue.


class Mark(NamedTuple):
    """Store how far a deployment has got."""

    deployment: str
    marker: Marker
    after_sync: bool = False


class Post(NamedTuple):
    """Put a signal in the outbox, in place of any other for its handle and id."""

    signal: Signal
    outputs: Sequence[Sequence[str]] | None = None  # Of which its data is to be made.
    after_sync: bool = False


class Withdraw(NamedTuple):
    """Take a signal out of the outbox."""

    key: str


class Forget(NamedTuple):
    """Remove the script of a deployment that has gone, or else all of another server's records."""

    deployment: str | None


class Say(NamedTuple):
    """Tell the log. With a topic, the same words are not repeated."""

    level: Literal["info", "warning", "error"]
    text: str
    topic: str = ""
    event: Sequence[str] = ()  # For the history.
    rehearsal: str = ""  # What a dry run says instead.


class Deliver(NamedTuple):
    """Send what is in the outbox."""

    withhold: Sequence[str] = ()
    patiently: bool = False


@dataclass(frozen=True)
class Poll:
    """Poll the sources now."""


@dataclass(frozen=True)
class Probe:
    """Find out whether the sources answer on a new connection."""


class Consult(NamedTuple):
    """Bring a group's record into line with a claim."""

    group: Document
    claim: Claim


class Foresee(NamedTuple):
    """Render the templates, and write nothing."""

    task: Task
    of: str


class Run(NamedTuple):
    """Run these steps, for as long as they succeed and nothing else changes."""

    tasks: Sequence[Task]
    behind: Sequence[str] = ()  # The labels of all that are due after the first.


class Deploy(NamedTuple):
    """Run these deployments in order, for as long as each succeeds."""

    jobs: Sequence[Job]


class Reboot(NamedTuple):
    """Run `reboot_command` for the step or the deployment that has asked."""

    asker: Task | Job


Effect = Union[Save, Note, Mark, Post, Withdraw, Forget, Say]
Work = Union[Poll, Probe, Consult, Foresee, Run, Deploy, Reboot]  # A new decision follows these.
Action = Union[Effect, Deliver, Work]
