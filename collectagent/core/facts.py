"""All that a decision depends on besides the state, and how a run has ended. It is plain data."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any, Literal, NamedTuple

from collectagent.core.records import Cursor, Marker, Moment, Pause, Progress, Signal
from collectagent.errors import Exit
from collectagent.metadata.document import Document

# Between an earlier snapshot and the newest, but for what is ignored.
Difference = Literal["", "unwatched", "watched", "lost"]
Drift = Literal["access", "content", "deleted"]


class Mode(NamedTuple):
    """How an agent was started."""

    once: bool = False  # Stored back-off is ignored, and a failure is final and told at once.
    force: bool = False
    dry: bool = False
    handle: Any = None
    rerun: str = ""  # A step's label, or a deployment's id.
    rollback: str = ""  # Why somebody rejects the version in force.
    after_cloud_init: bool = False
    looking: bool = False  # It only reads, and another process may be at work.


class Policy(NamedTuple):
    """The settings that bear on a decision."""

    polling_interval: float = 30
    min_polling_interval: float = 0.4
    fail_after: float = 120
    on_failure: str = ""
    drift: str = "report"
    within: float = 60
    steady_for: float = 0
    watch_for: float = 60
    runs_deployments: bool = True
    interrupted: str = "fail"
    splay: float = 0
    cloud_init_timeout: float = 900
    state_dir: str = ""


class StepFacts(NamedTuple):
    """A step that has a cursor, and how the data stands to that cursor."""

    kind: str
    name: str = ""
    label: str = ""
    fingerprint: str = ""  # When it changes, the step has been edited.
    content: str = ""  # The same, but alike on every server.
    on: Sequence[str] = ("change",)
    files: Sequence[str] = ()  # Globs of rendered files.
    stage: str = ""
    in_line: bool = True  # It waits for earlier steps, and later ones wait for it.
    eager: bool = False  # After a failure it is retried at every poll.
    fault: str = ""  # Why it cannot be run.

    inherited: str = ""  # The snapshot that a replaced tool has applied, until it has a cursor.
    is_running: bool = False  # Under an agent that is alive.
    marks: Mapping[str, str] = {}  # For each snapshot on offer, its name under this watch.
    behind: Sequence[str] = ()  # Those snapshots that differ from what it has applied.
    untried: Sequence[str] = ()  # Those that differ from what it last attempted.
    idle: bool = False  # If it is due, it has nothing to do but move its cursor.
    waits_for: str = ""  # If it is due, it cannot run without this.


class DeploymentFacts(NamedTuple):
    id: str
    name: str
    is_metadata: bool = False  # By its group.
    is_merged: bool = False  # Its config is part of the metadata, so its result is the steps'.
    is_replaced: bool = False  # Heat has given it up.
    is_inherited: bool = False  # heat-config has run it.
    is_running: bool = False  # Under an agent that is alive.
    marker: Marker | None = None
    shown: Mapping[str, Any] = {}  # For `status`.

    @property
    def label(self) -> str:
        return f"deployment {self.name}"


class Listener(NamedTuple):
    """A handle that waits for the verdict."""

    blank: Signal  # Addressed to it, with nothing said yet.
    preset: Mapping[str, Any] = {}  # What a template has appended to its `curl_cli`.


class Asked(NamedTuple):
    """The last exchange with a lock since the last poll."""

    claim: str  # A digest of what was asked.
    error: str = ""
    final: bool = False
    is_stale: bool = False  # It was in an earlier cycle.


class Facts(NamedTuple):
    now: Moment
    time: float = 0  # By the wall clock.
    policy: Policy = Policy()

    # The newest snapshot and the one in force, each with whether it can be read. None is on offer
    # while a source that counts has never answered.
    on_offer: Mapping[str, bool] = {}
    differences: Mapping[str, Difference] = {}  # By each of the state's landmarks.
    # By snapshot, what every member calls that data, and a digest that covers ignored paths too.
    names: Mapping[str, Sequence[str]] = {}
    steps: Sequence[StepFacts] = ()
    deployments: Sequence[DeploymentFacts] = ()
    drift: Mapping[str, Drift] = {}

    listeners: Mapping[str, Listener] = {}
    bad_handle: str = ""
    signals: Mapping[str, Signal] = {}

    pause: Pause | None = None
    cloud_init: bool = False  # The service is to wait for it.
    group: Document | None = None  # The settings of the rollout.
    stopping: bool = False

    # What the loop knows of itself.
    mode: Mode = Mode()
    is_first: bool = False  # No decision of this agent has had data yet.
    runs: Mapping[str, int] = {}  # How often each step has run in this cycle.
    asked: Mapping[str, Asked] = {}

    # Only the status needs these.
    polled_at: float = 0
    advice: Mapping[str, str] = {}  # By a path that will not keep still.
    warnings: Sequence[str] = ()
    disk_fault: str = ""
    unsynced: bool = False
    service_is_gone: bool = False


class Arrival(NamedTuple):
    """The facts at the start of a cycle, before its poll."""

    now: Moment
    instance: str
    owner: Literal["this server", "its earlier disk", "another server"] = "this server"
    disk: Mapping[str, str] = {}
    has_given_id: bool = False  # The settings pin the instance id.
    has_state: bool = True
    boot_data: Mapping[str, Any] = {}
    signals: Mapping[str, Signal] = {}
    options: Mapping[str, str] = {}
    lost_options: str = ""  # The flags by which the last agent found steps that this one lacks.
    settings_read: str = ""
    process: str = ""
    service_is_alive: bool = False
    cloud_init: bool = False


class Verdict(NamedTuple):
    """What the stack is to be told of the steps."""

    success: bool
    reason: str
    outputs: Sequence[Sequence[str]] = ()  # The `output` and `kept` of each that has any.


class Task(NamedTuple):
    """What one step has to catch up with."""

    step: StepFacts
    cursor: Cursor
    reason: str = ""  # Empty if it is not due.
    snapshot: str = ""  # The data that it is to run on.
    news: bool = True  # Something differs from what it last attempted.
    wait: float = 0  # Seconds of back-off that are left.
    held: str = ""  # What it waits for, other than its back-off.
    files: Mapping[str, str] = {}  # The versions of the rendered files that it watches.
    changed_files: Sequence[str] = ()
    disrupts: bool = False  # It changes what the server has applied, so it needs a turn.
    routine: bool = False  # It only does what it does at every boot.
    idle: bool = False  # It has nothing to do but move its cursor.
    rebooting: bool = False
    undoing: bool = False  # It is part of a rollback.
    stored: Sequence[str] | None = None  # Snapshots of files to put back, in place of rendering.
    spared: Sequence[str] = ()  # Drifted files that it is to leave as they are.
    since: float = 0  # From when the server is to have been well, for the health checks.

    @property
    def ready(self) -> bool:
        return bool(self.reason) and not (self.wait or self.held)

    @property
    def has_failed(self) -> bool:
        """Only a failure on this very data counts, and none from before a new handle."""
        failed = self.cursor.status == "failed" and self.cursor.ended is not None
        return failed and bool(self.reason) and not (self.news or self.held)

    @property
    def error(self) -> str:
        return f"{self.step.label} {self.cursor.error}"


class Job(NamedTuple):
    """What one deployment has to do."""

    deployment: DeploymentFacts
    reason: str = ""  # Empty if nothing.
    held: str = ""
    rebooting: bool = False
    was_healthy: bool = False
    verdict: Verdict | None = None  # For one that only passes it on.

    @property
    def ready(self) -> bool:
        return bool(self.reason) and not self.held

    @property
    def starts(self) -> bool:
        """It starts the deployment's program."""
        return self.reason in ("run", "rerun", "reboot")


class Ending(NamedTuple):
    """How a run has ended."""

    status: Progress
    error: str = ""  # Worded to follow the step's label.
    last_words: str = ""  # With which the error ends, though they are in the log already.
    code: int = Exit.HOOK_FAILED
    hopeless: bool = False
    output: str = ""  # For the signal's data.
    kept: str = ""  # A snapshot of what is too large for the cursor.
    memo: Mapping[str, Any] = {}
    fingerprint: str | None = None  # If the step has edited itself.
    files: Mapping[str, str] | None = None  # The digest of each file that it has rendered.
    signals: Sequence[Signal] = ()  # What it has signalled by itself, or a deployment's result.
    seconds: float = 0

    # For people.
    printed: Mapping[str, str] = {}  # For `logs`, by the label of who printed it.
    events: Sequence[Sequence[str]] | None = None  # For the history, in place of the usual line.
    notes: Sequence[str] = ()  # What a dry run prints.
