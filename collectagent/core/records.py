"""What is remembered. A change to these fields is a new format: see state/upgrade.py."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Literal, NamedTuple

from collectagent.core.phases import Phase, SlotPhase
from collectagent.metadata.document import Document, digest

TEMPLATES, HEALTH, UNDO = "templates", "health", "undo"  # Labels of steps, and of their cursors.
CFN_INIT = "cfn-init"
BY_HAND = "by hand"

Progress = Literal["applied", "due", "running", "interrupted", "not ready", "rebooting", "failed"]
Delivery = Literal["unchecked", "pending", "sent", "not awaited", "refused"]
Cause = Literal["failure", "drain", "by hand", "silence", "cut off", "outage"]


class Moment(NamedTuple):
    """A time that survives a restart of the agent and ignores the wall clock."""

    boot: str
    seconds: float

    def since(self, earlier: Moment) -> float:
        """Across a reboot, only the time since that reboot is known to have passed."""
        return self.seconds - (earlier.seconds if earlier.boot == self.boot else 0)


class Cursor(NamedTuple):
    """How far one step has got."""

    # The last success.
    applied: str = ""  # A snapshot.
    fingerprint: str = ""
    boot: str = ""
    files: Mapping[str, str] = {}  # Rendered files, and their versions.
    checked: str = ""  # Newer data in which its watch found nothing, so that no poll looks twice.

    # The runs since then, each of which may have applied any part of its data.
    attempted: Sequence[str] = []  # A list, as it is read back, since cursors are compared.
    attempted_files: Mapping[str, str] = {}  # Only those that had changed.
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
    memo: Mapping[str, Any] = {}  # What its kind of step needs besides.
    agent: str = ""  # The process that started it.
    seconds: float = 0
    at: float = 0  # Like every `at`, by the wall clock, and only ever shown.

    # Reasons to run that are not in the data.
    asked: str = ""  # Such as `force`.
    owed: bool = False  # It was due behind a step that began, whose work it may have to finish.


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


class Data(NamedTuple):
    """One version of the metadata."""

    snapshot: str = ""
    sources: Sequence[Sequence[str]] = ()  # Each one's name and snapshot, in the order of merging.
    block: Mapping[str, Any] = {}


class Version(NamedTuple):
    """Data and files on which every step and health check has passed."""

    data: Data
    templates: Cursor = Cursor()  # As it was then. Its `kept` holds the rendered files.
    at: float = 0
    name: str = ""  # Under which the group let this server try it.
    steps: Mapping[str, str] = {}  # As in the trial that it passed.
    undo: Sequence[str] = ()  # Leads back to the version before.


class Trial(NamedTuple):
    """What has been done to the server since its last good version."""

    begun: bool = False  # Something has changed, or may have.
    has_new_data: bool = False
    name: str = ""  # Of a version that had passed, and is on trial again.
    steps: Mapping[str, str] = {}  # What each was made of when it began.
    undo: Sequence[str] = ()  # Snapshots of files as they were, each stored before the write.
    has_leftovers: bool = False  # Init has run over the files of a version that never passed.
    restoring: bool = False  # Those files are yet to be put back.
    confirmed: bool = False  # The sources have answered since the last change.
    silent_since: Moment | None = None
    silence: str = ""  # What the last try to reach them said.


class Watch(NamedTuple):
    """The checks that go on after a change has passed."""

    since: Moment
    last_round: Moment
    can_go_back: bool = False
    is_canary: bool = False
    failures: int = 0  # In a row.
    error: str = ""


class Rejection(NamedTuple):
    """A version that has failed, and is being rolled back or has been."""

    snapshot: str  # It, or newer data that was no reason to try again.
    reason: str
    cause: Cause = "failure"
    steps: Sequence[Mapping[str, str]] = ()  # Before and after its trial. Any other is an edit.
    files: str = ""  # A digest of what the templates rendered for it.
    output: Sequence[str] = ("", "")  # The `output` and `kept` of the step that failed.
    at: float = 0
    pardoned: bool = False  # By a new handle or `--force`, or since leftovers may be at fault.


class Preview(NamedTuple):
    """What the templates would make of the newest data."""

    of: str = ""  # A digest of all that it depends on.
    files: str = ""  # A digest of their output. Empty if they fail.
    changes: bool = True


class Slot(NamedTuple):
    """A place in a rollout."""

    group: Document  # The settings that reach it.
    phase: SlotPhase = SlotPhase.ASKED
    at: float = 0
    is_visit: bool = False  # A first boot takes none, and only asks about its version.

    # What the group has said.
    version: str = ""  # That this server may try.
    is_canary: bool = False
    is_polled: bool = False  # The data is newer than the slot.
    detail: str = ""  # Who holds the group's slots, or why the lock does not answer.
    stamp: str = ""  # Another one shows that the group's record was lost.
    reset: Moment | None = None  # When that was seen.

    # While it waits.
    since: Moment | None = None  # For this version, and with these handles.
    wanted: str = ""
    is_barred: bool = False  # Another member has rejected that version.
    halted: bool = False  # No turn is about to come, so the lock is asked only at a poll.
    heard: Mapping[str, Sequence[Any]] = {}  # Each holder's last words, and when they were new.
    obstacle: str = ""  # What the stack is told in place of a timeout.

    # What the group is to remember.
    passed: str = ""
    blame: Mapping[str, str] = {}  # Why each of these versions failed here.


@dataclass
class State:
    """Its maps and records are replaced and never changed, but for `cursors`."""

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
    preview: Preview = field(default_factory=Preview)
    drift: dict[str, bool] = field(default_factory=dict)  # True where a step of ours did it.

    # The life of the change.
    phase: Phase = Phase.STEADY
    in_force: Data = field(default_factory=Data)  # What the steps are to have applied.
    good: Version | None = None
    before: Version | None = None  # The good version before that.
    trial: Trial = field(default_factory=Trial)
    watch: Watch | None = None
    rejected: Rejection | None = None
    blind_retries: int = 0  # Of rejected versions in a row, for data that no step watches.
    deferred: Moment | None = None  # When a drain hook last said "not now".
    slots: list[Slot] = field(default_factory=list)

    # The agent.
    options: dict[str, str] = field(default_factory=dict)  # By which `status` finds the same steps.
    problem: str = ""  # What ended its last cycle.
    service: str = ""  # The process that polls for ever.
    settings_read: str = ""  # The version of the settings file that it has.
    held_since: Moment | None = None  # When the service found cloud-init at work.
    reboot_ordered: Moment | None = None

    def copy(self) -> State:
        return replace(self, cursors=dict(self.cursors))

    def cursor(self, label: str) -> Cursor:
        return self.cursors.get(label) or _BLANK

    @property
    def newest(self) -> Data:
        answers = [[name, r.snapshot] for name, r in self.sources.items() if r.snapshot]
        return Data(self.snapshot, answers, self.block)

    @property
    def is_fresh(self) -> bool:
        """Every source that counts answered the last poll."""
        return all(reading.optional or not reading.error for reading in self.sources.values())

    @property
    def landmarks(self) -> set[str]:
        """The snapshots with which a decision compares the newest."""
        good = [version.data.snapshot for version in (self.good,) if version]
        return {*good, *([self.rejected.snapshot] if self.rejected else [])}

    @property
    def good_templates(self) -> list[Cursor]:
        return [self.good.templates] if self.good else []

    @property
    def undo_records(self) -> set[str]:
        unjudged = self.cursor(TEMPLATES).memo.get("unjudged", ())
        return {*self.trial.undo, *unjudged, *(self.good.undo if self.good else ())}

    @property
    def snapshots_in_use(self) -> set[str]:
        versions = [version for version in (self.good, self.before) if version]
        needed = self.landmarks | self.undo_records
        needed |= {self.rejected.output[1]} if self.rejected else set()
        needed |= {version.templates.kept for version in versions}
        for data in (self.newest, self.in_force, *(version.data for version in versions)):
            needed |= {data.snapshot, *(snapshot for _, snapshot in data.sources)}
        for cursor in self.cursors.values():
            needed |= {cursor.applied, cursor.kept, *cursor.attempted}
        return needed

    @property
    def group_in_use(self) -> Document | None:
        """The settings of the group in which this server is changing."""
        return next((s.group for s in self.slots if s.phase is SlotPhase.CHANGING), None)


_BLANK = Cursor()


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
    data_mark: str = ""  # Stands for the outputs of which its data was made.

    @property
    def outcome(self) -> str:
        return "SUCCESS" if self.success else "FAILURE"

    @property
    def key(self) -> str:
        """Its name in the outbox."""
        if self.deployment:
            return result_key(self.deployment)
        return digest([self.handle_key, self.id])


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
    was_healthy: bool = False  # The checks had passed before it, so it has to leave them so.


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


def marker_key(deployment: str) -> str:
    """Heat's UUID, so that an operator can find the file. Anything else is hashed."""
    is_uuid = len(deployment) == 36 and not deployment.strip("0123456789abcdef-")
    return deployment if is_uuid else digest(deployment)


def result_key(deployment: str) -> str:
    return f"deployment-{marker_key(deployment)}"
