"""What is remembered. A change to these fields is a new format: see upgrade.py."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple

from collectagent.metadata.document import Document
from collectagent.system.host import Moment

Progress = Literal["applied", "due", "running", "interrupted", "not ready", "rebooting", "failed"]
Delivery = Literal["pending", "sent", "not awaited", "refused"]


@dataclass
class Cursor:
    """How far one step has got."""

    # The last success.
    applied: str = ""  # A snapshot.
    fingerprint: str = ""
    boot: str = ""
    files: dict[str, str] = field(default_factory=dict)  # Rendered files, and their versions.
    checked: str = ""  # Newer data in which its watch found nothing, so that no poll looks twice.

    # The runs since then, each of which may have applied any part of its data.
    attempted: list[str] = field(default_factory=list)
    attempted_files: dict[str, str] = field(default_factory=dict)  # Only those that had changed.
    attempted_fingerprint: str = ""
    attempts: int = 0
    interruptions: int = 0
    reboots: int = 0
    ended: Moment | None = None
    failing_since: Moment | None = None
    hopeless: bool = False  # Waiting for `fail_after` would only delay the bad news.

    # The last run, however it ended.
    status: Progress = "due"
    reason: str = ""
    error: str = ""
    code: int = 1  # The exit status that its failure stands for.
    output: str = ""
    kept: str = ""  # A snapshot of what is too large to stand here, such as a long output.
    memo: dict[str, Any] = field(default_factory=dict)  # What its kind of step needs besides.
    agent: str = ""  # The process that started it.
    seconds: float = 0
    at: float = 0  # Like every `at`, by the wall clock, and only ever shown.

    asked: str = ""  # A reason to run that is not in the data, such as `force`.

    def __post_init__(self) -> None:
        self.ended = self.ended and Moment(*self.ended)
        self.failing_since = self.failing_since and Moment(*self.failing_since)


@dataclass
class Reading:
    """A source's last good answer, and its error if it has failed since."""

    target: str
    snapshot: str = ""
    memo: dict[str, Any] = field(default_factory=dict)
    optional: bool = False
    error: str = ""
    final: bool = False  # Asking again will not help until somebody mends something.
    answered_at: float = 0  # Kept only during an error; otherwise it is the last poll's time.


@dataclass
class Version:
    """The data and the files on which every step and health check last passed."""

    snapshot: str
    sources: list[list[str]]  # Each one's name and snapshot, in the order in which they merge.
    block: Document
    files: dict[str, str]  # As in the templates' cursor, and so is `kept`.
    kept: str
    at: float = field(default=0, compare=False)


@dataclass
class Rejection:
    """A version that has failed, and is being rolled back or has been."""

    snapshot: str
    steps: str  # A digest of their fingerprints, by which an edit is known.
    files: str  # A digest of what the templates had rendered.
    reason: str
    output: str
    at: float


@dataclass
class Slot:
    """A place in a rollout. It is recorded before etcd is asked, so no crash can forget one."""

    group: Document  # The settings that reach it.
    status: Literal["asked", "ready", "changing", "lost", "freeing"] = "asked"
    detail: str = ""  # Who holds the group's slots, or why etcd does not answer.
    at: float = 0


@dataclass
class State:
    # Whose it is.
    instance: str = ""
    disk: dict[str, str] = field(default_factory=dict)
    boot_data: Document = field(default_factory=dict)  # Its digest, its times, and for whom it was.

    # The newest data.
    block: Document = field(default_factory=dict)  # The last usable polled settings.
    sources: dict[str, Reading] = field(default_factory=dict)
    snapshot: str = ""  # The merged metadata.
    deployments: dict[str, str] = field(default_factory=dict)  # The listed ids, with their names.
    runs_deployments: bool = True  # Or leaves them to another tool.
    handles: list[str] = field(default_factory=list)  # The keys of the current ones.
    owed: list[Any] = field(default_factory=list)  # Handles from `--handle`, not yet answered.

    # What has been done about it.
    steps: list[str] = field(default_factory=list)  # Those that exist and have cursors, in order.
    cursors: dict[str, Cursor] = field(default_factory=dict)
    settled: str = ""  # The snapshot with which the cursors were last compared.
    good: Version | None = None
    undo: str = ""  # A snapshot of the files that have been overwritten since, as they were.
    rejected: Rejection | None = None
    blind_retries: int = 0  # Of rejected versions in a row, for data that no step watches.
    slots: list[Slot] = field(default_factory=list)

    # The agent.
    options: dict[str, str] = field(default_factory=dict)  # By which `status` finds the same steps.
    problem: str = ""  # What ended its last cycle.
    service: str = ""  # The process that polls for ever.
    settings_read: str = ""  # The version of the settings file that it has.
    held_since: Moment | None = None  # When the service found cloud-init at work.
    reboot_ordered: Moment | None = None

    @property
    def in_force(self) -> str:
        """The snapshot that the steps are to have applied."""
        return self.good.snapshot if self.rejected and self.good else self.snapshot

    def to_json(self) -> Document:
        """Maps whose order matters become lists, since the canonical form sorts keys."""
        return {
            **vars(self),
            "sources": [[name, vars(reading)] for name, reading in self.sources.items()],
            "deployments": [[key, name] for key, name in self.deployments.items()],
            "cursors": {name: vars(cursor) for name, cursor in self.cursors.items()},
            "good": self.good and vars(self.good),
            "rejected": self.rejected and vars(self.rejected),
            "slots": [vars(slot) for slot in self.slots],
        }

    @classmethod
    def from_json(cls, fields: Document) -> State:
        state = cls(**fields)
        state.sources = {name: Reading(**reading) for name, reading in fields["sources"]}
        state.deployments = dict(fields["deployments"])
        state.cursors = {name: Cursor(**cursor) for name, cursor in fields["cursors"].items()}
        state.good = fields["good"] and Version(**fields["good"])
        state.rejected = fields["rejected"] and Rejection(**fields["rejected"])
        state.slots = [Slot(**slot) for slot in fields["slots"]]
        state.held_since = state.held_since and Moment(*state.held_since)
        state.reboot_ordered = state.reboot_ordered and Moment(*state.reboot_ordered)
        return state


class Signal(NamedTuple):
    """The newest outcome for one handle and id. Once sent, it stays as a receipt."""

    handle: Any  # As it was given.
    handle_key: str
    label: str  # Names the handle without its secrets.
    id: str
    success: bool
    reason: str = ""
    data: Any = ""  # For a deployment, its whole result.
    deployment: str = ""
    author: str = ""  # The hook or person who sent it in the cycle's place.
    instance: str = ""
    status: Delivery = "pending"
    error: str = ""
    server_errors: int = 0
    heard_before: bool = False  # The handle accepted an earlier outcome.
    at: float = 0
    seconds: float = 0  # How long a deployment ran.

    @property
    def outcome(self) -> str:
        return "SUCCESS" if self.success else "FAILURE"


class Marker(NamedTuple):
    """That it exists says that a deployment has started, and must not start again unasked."""

    status: Literal["started", "rebooting", "again", "waiting", "done"] = "done"
    outcome: str = ""
    failed: bool = False
    at: float = 0
    boot: str = ""
    agent: str = ""  # The process that started it.
    reboots: int = 0
    seconds: float = 0
    exit_status: int | None = None
    last_words: str = ""  # The end of what it printed, masked.


class Pause(NamedTuple):
    reason: str = ""
    until: float | None = None  # By the wall clock, the only one that goes on across a reboot.
    at: float = 0


class Event(NamedTuple):
    at: float
    changes: list[Document]  # Masked and shortened, each with a `trace` of its new value.
    omitted: int  # Changes beyond those.
    runs: list[list[str]]  # What ran, why, and how it ended.
    repeats: int = 1
