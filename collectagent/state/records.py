"""What is remembered. A change to these fields is a change of `disk.FORMAT`."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple

from collectagent.metadata.document import Document
from collectagent.system.host import Moment

Progress = Literal["applied", "due", "running", "interrupted", "not ready", "failed"]
Delivery = Literal["pending", "sent", "not awaited", "refused"]


@dataclass
class Cursor:
    """How far one hook, or the templates, has got."""

    # The last success.
    applied: str = ""  # A snapshot.
    fingerprint: str = ""
    boot: str = ""
    files: dict[str, str] = field(default_factory=dict)  # Rendered files, and their digests.
    output: str = ""
    checked: str = ""  # Newer data in which its watch found nothing, so that no poll looks twice.

    # The runs since then, each of which may have applied any part of its data.
    attempted: list[str] = field(default_factory=list)
    attempted_files: dict[str, str] = field(default_factory=dict)  # Only those that had changed.
    attempted_fingerprint: str = ""
    attempts: int = 0
    interruptions: int = 0
    ended: Moment | None = None
    failing_since: Moment | None = None
    hopeless: bool = False  # Waiting for `fail_after` would only delay the bad news.

    status: Progress = "due"
    reason: str = ""
    error: str = ""
    at: float = 0  # Like every `at`, by the wall clock, and only ever shown.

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
    answered_at: float = 0  # Kept only during an error; otherwise it is the last poll's time.


@dataclass
class State:
    instance: str = ""
    disk: dict[str, str] = field(default_factory=dict)
    block: Document = field(default_factory=dict)  # The last usable polled settings.
    sources: dict[str, Reading] = field(default_factory=dict)
    snapshot: str = ""  # The merged metadata.
    templates: Cursor | None = None
    cursors: dict[str, Cursor] = field(default_factory=dict)
    hooks: list[str] = field(default_factory=list)  # Those that exist, in order.
    hooks_dir: str = ""  # Where they were found, if in a directory.
    deployments: dict[str, str] = field(default_factory=dict)  # The listed ids, with their names.
    runs_deployments: bool = True  # Or leaves them to another tool.
    handles: list[str] = field(default_factory=list)  # The keys of the current ones.
    owed: list[Any] = field(default_factory=list)  # Handles from `--handle`, not yet answered.
    problem: str = ""  # What is wrong with a handle or a setting.
    settled: str = ""  # The snapshot that the steps and the outbox last caught up with.

    @property
    def steps(self) -> dict[str, Cursor]:
        """In the order in which they run, by what a message calls them."""
        templates = {"templates": self.templates} if self.templates else {}
        return templates | {f"hook {name}": self.cursors[name] for name in self.hooks}

    def to_json(self) -> Document:
        return {
            **vars(self),
            "sources": [[name, vars(reading)] for name, reading in self.sources.items()],
            "templates": self.templates and vars(self.templates),
            "cursors": [[name, vars(cursor)] for name, cursor in self.cursors.items()],
            "deployments": [[key, name] for key, name in self.deployments.items()],
        }

    @classmethod
    def from_json(cls, fields: Document) -> State:
        state = cls(**fields)
        state.sources = {name: Reading(**reading) for name, reading in fields["sources"]}
        state.templates = fields["templates"] and Cursor(**fields["templates"])
        state.cursors = {name: Cursor(**cursor) for name, cursor in fields["cursors"]}
        state.deployments = dict(fields["deployments"])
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

    @property
    def outcome(self) -> str:
        return "SUCCESS" if self.success else "FAILURE"


class Marker(NamedTuple):
    """That it exists says that a deployment has started, and must not start again."""

    status: Literal["started", "waiting", "done"] = "done"
    outcome: str = ""
    failed: bool = False
    at: float = 0


class Event(NamedTuple):
    at: float
    changes: list[Document]  # Masked and shortened, each with a `trace` of its new value.
    omitted: int  # Changes beyond those.
    runs: list[list[str]]  # What ran, why, and how it ended.
    repeats: int = 1
