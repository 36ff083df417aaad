"""A status as Prometheus metrics, and the file in which an agent keeps them."""

from __future__ import annotations

import contextlib
import time
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from collectagent import __version__
from collectagent.agent.loop import Loop
from collectagent.agent.observe import Observer
from collectagent.agent.setup import Setup
from collectagent.core.decide import decide
from collectagent.core.facts import Facts, Mode
from collectagent.core.status import Line, Status
from collectagent.errors import ConfigError, Exit
from collectagent.system import files, host
from collectagent.system.log import Complaints, mask, one_line

REFRESH_EVERY = 60  # Seconds. Sooner, the file is written only if more than the time has changed.
MOST_NAMED = 50  # Steps of one kind. The rest are only counted.
_LOOK_EVERY = 5
_LONGEST_LABEL = 120
_NO_STEP = ("agent", "change", "rollback", "pause", "rollout", "source", "signal")
_UNDELIVERED = ("pending", "refused")

# Each is a gauge, and its name begins with `collectagent_`.
HELP = {
    "info": "The agent's version.",
    "converged": "1 if `collectagent status` would exit 0.",
    "trouble": "The chief reason why it would not, with the exit status.",
    "report_timestamp_seconds": "When these metrics were made.",
    "report_expiry_timestamp_seconds": "A service that has not renewed them by then is dead.",
    "source_up": "1 if the source answered the last poll.",
    "source_last_answer_timestamp_seconds": "When it last answered, or 0.",
    "steps": "How many steps there are of this kind and status.",
    "step_status": "1 for the status that the step has.",
    "step_failed": "1 if the step has failed on the data in force.",
    "step_duration_seconds": "How long its last run took.",
    "step_timestamp_seconds": "When it came to its status, or 0.",
    "signals_undelivered": "Signals that the stack has yet to accept, or has refused.",
    "drifted_files": "Rendered files that something else has changed.",
    "paused": "1 during a pause.",
    "pause_start_timestamp_seconds": "When the pause began.",
    "pause_end_timestamp_seconds": "When it ends, if it ends by itself.",
    "phase": "1 for the phase of a change that the server is in.",
    "drained": "1 while a drain hook has the server out of its pool.",
    "rolled_back": "1 while the newest version is rejected.",
    "rollback_status": "1 for the status that the rollback has.",
    "rollout_status": "1 for this server's status in a rollout, if it takes part in one now.",
}
_CLOCKS = (
    "report_timestamp_seconds",
    "report_expiry_timestamp_seconds",
    "source_last_answer_timestamp_seconds",
)


class Sample(NamedTuple):
    name: str
    value: float
    labels: Mapping[str, str] = {}


def samples(status: Status, facts: Facts, *, service: bool) -> list[Sample]:
    """`service`: one is meant to be polling. No label holds a line's detail, or any output."""
    steps = [line for line in status.lines if line.kind not in _NO_STEP]
    return [
        *_agent(status, facts, service=service),
        *_sources(status),
        *_steps(steps),
        *_signals(status),
        Sample("drifted_files", len(status.drifted)),
        *_pause(facts),
        *_changes(status),
    ]


def exposition(found: Iterable[Sample]) -> bytes:
    """Of series that come out alike the first is kept, since a scraper would refuse the pair."""
    families: dict[str, dict[str, float]] = {name: {} for name in HELP}
    for name, value, labels in found:
        pairs = ",".join(f'{key}="{_label(key, text)}"' for key, text in labels.items())
        families[name].setdefault(pairs and f"{{{pairs}}}", value)
    lines: list[str] = []
    for name, series in families.items():
        if series:
            lines += f"# HELP collectagent_{name} {HELP[name]}", f"# TYPE collectagent_{name} gauge"
            lines += (f"collectagent_{name}{key} {n:.14g}" for key, n in series.items())
    return "\n".join([*lines, ""]).encode()


class MetricsFile:
    """Nothing that goes wrong here is raised: it must end neither a cycle nor a step."""

    def __init__(self, setup: Setup, loop: Loop, looker: Observer) -> None:
        """`looker` observes as `status` does."""
        self._setup = setup
        self._loop = loop
        self._looker = looker
        self._complaints = Complaints()
        self._last = Facts(host.now()), Status()
        self._path: Path | None = None
        self._written: object = None
        self._refresh_at = self._look_at = 0.0

    @contextlib.contextmanager
    def during_cycle(self) -> Iterator[None]:
        self._look_later()
        try:
            yield
        except Exception as error:
            status = "misconfigured" if isinstance(error, ConfigError) else "is unable to go on"
            self._look(Line("agent", "", status, trouble=Exit.USAGE))
            raise

    def meanwhile(self) -> None:
        """The decision that a long step belongs to is out of date, and says nothing of its run."""
        if time.monotonic() >= self._look_at:
            self._look_later()
            self._look()

    def note_stop(self) -> None:
        self._look(Line("agent", "", "has stopped", trouble=Exit.UNAVAILABLE))

    def publish(self, facts: Facts, status: Status) -> None:
        if not (path := self._current_path()):
            return
        self._last = facts, status
        service = bool(self._loop.state.service) or not self._loop.mode.once
        found = samples(status, facts._replace(time=time.time()), service=service)
        news = [sample for sample in found if sample.name not in _CLOCKS]
        is_fresh = time.monotonic() < self._refresh_at
        if is_fresh and self._written == (news, files.version_of(path)):
            return
        try:
            files.write_atomically(path, exposition(found), 0o644, durable=False)
        except OSError as error:
            self._complaints.say("write", f"cannot write metrics_file {files.explain(error)}")
            return
        self._complaints.settle("write")
        self._written = news, files.version_of(path)
        self._refresh_at = time.monotonic() + REFRESH_EVERY

    def _look(self, *troubles: Line) -> None:
        """Publish a decision that is not carried out, or else the last one that was."""
        if not self._current_path():
            return
        (facts, status), state = self._last, self._loop.state
        with contextlib.suppress(Exception):  # The cycle meets the same, and reports it.
            facts = self._looker.observe(state)._replace(mode=Mode(looking=True))
            status = found if (found := decide(state, facts).status).lines else status
        self.publish(facts, status._replace(lines=[*troubles, *status.lines]))
        self._last = self._last[0], status

    def _look_later(self) -> None:
        self._look_at = time.monotonic() + min(_LOOK_EVERY, self._setup.local.polling_interval)

    def _current_path(self) -> Path | None:
        """A file that the settings no longer name would be taken for a dead agent's."""
        path = None if self._loop.mode.dry else self._setup.metrics_file()
        if self._path and self._path != path:
            with contextlib.suppress(OSError):
                self._path.unlink()
        self._path = path
        return path


def _agent(status: Status, facts: Facts, *, service: bool) -> Iterator[Sample]:
    worst, policy = status.worst, facts.policy
    yield Sample("info", 1, {"version": __version__})
    yield Sample("converged", not worst)
    if worst:
        yield Sample("trouble", worst.trouble, {**_names(worst), "status": worst.status})
    yield Sample("report_timestamp_seconds", facts.time)
    if service:
        alive_at = facts.polled_at if facts.service_is_gone else facts.time
        patience = REFRESH_EVERY + 2 * policy.polling_interval + policy.splay
        yield Sample("report_expiry_timestamp_seconds", alive_at + patience)


def _sources(status: Status) -> Iterator[Sample]:
    for line in _of_kind("source", status.lines):
        yield Sample("source_up", line.status == "answered", {"source": line.name})
        yield Sample("source_last_answer_timestamp_seconds", line.at, {"source": line.name})


def _steps(steps: Sequence[Line]) -> Iterator[Sample]:
    for (kind, status), count in Counter((step.kind, step.status) for step in steps).items():
        yield Sample("steps", count, {"kind": kind, "status": status})
    by_interest = sorted(steps, key=lambda s: (not _has_failed(s), s.status != "running", -s.at))
    for kind in dict.fromkeys(step.kind for step in steps):
        for step in _of_kind(kind, by_interest)[:MOST_NAMED]:
            names = _names(step)
            yield Sample("step_status", 1, {**names, "status": step.status})
            yield Sample("step_failed", _has_failed(step), names)
            yield Sample("step_duration_seconds", step.more["seconds"], names)
            yield Sample("step_timestamp_seconds", step.at, names)


def _signals(status: Status) -> Iterator[Sample]:
    """A deployment has the status of its signal, until that is delivered."""
    found = Counter(i.status for i in status.lines if i.trouble and i.status in _UNDELIVERED)
    return (Sample("signals_undelivered", found[s], {"status": s}) for s in _UNDELIVERED)


def _pause(facts: Facts) -> Iterator[Sample]:
    yield Sample("paused", facts.pause is not None)
    if facts.pause:
        yield Sample("pause_start_timestamp_seconds", facts.pause.at)
        if facts.pause.until:
            yield Sample("pause_end_timestamp_seconds", facts.pause.until)


def _changes(status: Status) -> Iterator[Sample]:
    rollbacks = _of_kind("rollback", status.lines)
    yield Sample("phase", 1, {"phase": status.phase.value})
    yield Sample("drained", status.is_drained)
    yield Sample("rolled_back", len(rollbacks))
    for line in rollbacks:
        yield Sample("rollback_status", 1, {"status": line.status})
    for line in _of_kind("rollout", status.lines):
        yield Sample("rollout_status", 1, {"group": line.name, "status": line.status})


def _of_kind(kind: str, lines: Iterable[Line]) -> list[Line]:
    return [line for line in lines if line.kind == kind]


def _has_failed(step: Line) -> bool:
    return step.status == "failed" or step.trouble == Exit.HOOK_FAILED


def _names(line: Line) -> dict[str, str]:
    return {"kind": line.kind, "name": line.name}


def _label(key: str, text: str) -> str:
    """The other labels are our own words, which a password such as `failed` must not mask."""
    if key in ("name", "group"):
        text = one_line(mask(text))[:_LONGEST_LABEL]
    return text.replace("\\", "\\\\").replace('"', '\\"')
