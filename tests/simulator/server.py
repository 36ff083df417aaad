"""A simulated server, as the loop's `Machine`.

Its service reads /conf when it is restarted. 30-stop and 90-start are a pair around 50-restart,
cfn-init may ship the hook 60-shipped, and each drain hook has a flag that the balancer obeys.
"""

from collectagent.core.actions import Mark, Note, Post, Save, Say, Withdraw
from collectagent.core.facts import Arrival, DeploymentFacts, Ending, Facts, Listener, StepFacts
from collectagent.core.records import (
    HEALTH,
    TEMPLATES,
    UNDO,
    Marker,
    Moment,
    Reading,
    Signal,
    result_key,
)
from tests.simulator.disk import Disk

CONF, STATIC, SHIPPED = "/conf", "/static", "/hooks/60-shipped"
BREAKS_AFTER = 1.5
APPLIED = Ending("applied")


class Killed(BaseException):
    pass


def hook(name, **more):
    return StepFacts("hook", name, f"hook {name}", "1", "1", **more)


class Server:
    has_its_drains, spoilt = True, ""  # The label of a hook that cannot be run.

    def __init__(self, name, fleet):
        self.name, self.fleet, self.books = name, fleet, fleet.books
        self.process, self.loop = "", None
        self.disk, self.disk_id = Disk(), 0
        self.boot, self.booted_at, self.time = 0, fleet.now, fleet.now
        self.seen = len(fleet.updates) - 1  # The newest update that its polls can get.
        self.template = "sound"  # Or `bad`, another edition, or None if there is none.
        self.serving, self.serving_since, self.is_broken = None, 0, False
        self.is_connected = self.has_a_console = False
        self.first_flaw = ""  # Of an update that it got at its first boot.
        self.pause, self.wants_reboot = None, False
        self.troubles = {}  # By a step's label: how its next runs end, for outside reasons.
        self.drains = [hook(name, stage="drain") for name in fleet.drains]
        self.added, self.keeps_its_drains, self.is_stopping = [], False, False
        self._listening = None, {}

    def note(self, text):
        self.fleet.trace.append((self.time, self.name, text))

    # The world, as it is.

    @property
    def is_in_pool(self):
        return not any(step.name in self.disk.files for step in self.drains)

    @property
    def is_well(self):
        if not self.serving or self.is_broken:
            return False
        _, flaw, template, ignored = self.serving
        is_late = flaw == "late" or (flaw == "one server" and self is self.fleet.odd_one)
        is_late = is_late and self.time - self.serving_since > BREAKS_AFTER
        return not (is_late or flaw == "unhealthy" or "bad" in (template, ignored))

    @property
    def can_connect(self):
        return self.has_a_console or not (self.serving and self.serving[1] == "cuts")

    @property
    def can_reach(self):
        self.is_connected = self.is_connected or self.can_connect
        return self.is_connected

    def rendered(self, update):
        conf = update.web, update.flaw, self.template, update.ignored
        return {CONF: conf, STATIC: "static"} if self.template else {}

    def restart_service(self):
        self.serving, self.serving_since = self.disk.files.get(CONF), self.time
        self.is_broken = False

    def reboot_now(self, *, power_cut):
        self.disk.cut_power() if power_cut else self.disk.sync()
        self.boot, self.booted_at, self.wants_reboot = self.boot + 1, self.time, False
        self.restart_service()

    # What the loop asks.

    def load(self):
        return self.disk.load(str(self.boot))

    def clock(self):
        return Moment(str(self.boot), self.time - self.booted_at), 1e9 + self.time

    def arrival(self, state):
        is_other = state.disk not in ({}, {"id": str(self.disk_id)})
        return Arrival(
            self.clock()[0],
            self.name,
            "its earlier disk" if is_other else "this server",
            {"id": str(self.disk_id)},
            has_state=self.disk.state is not None,
            signals=dict(self.disk.outbox),
            process=self.process,
            service_is_alive=state.service == self.process,
        )

    def observe(self, state):
        fleet, (now, time) = self.fleet, self.clock()
        signals = dict(self.disk.outbox)
        if not (newest := fleet.published.get(state.snapshot) if state.sources else None):
            return Facts(now, time, fleet.policy, signals=signals, pause=self.pause)
        offered = {s: True for s in (state.snapshot, state.in_force.snapshot) if s}
        known = {s: fleet.published[s] for s in (*offered, *state.landmarks)}
        return Facts(
            now,
            time,
            fleet.policy,
            offered,
            {snapshot: _difference(update, newest) for snapshot, update in known.items()},
            {snapshot: [update.name, update.ignored] for snapshot, update in known.items()},
            self._steps(state, offered),
            self._deployments(newest),
            self._drift(state.cursor(TEMPLATES)),
            self._listeners(newest),
            signals=signals,
            pause=self.pause,
            group=fleet.group,
            stopping=self.is_stopping,
        )

    def apply(self, state, effect):
        disk, kind = self.disk, type(effect)
        if kind is Say:
            return self.note(effect.text)
        self.fleet.hazard(self)
        if getattr(effect, "after_sync", False):
            disk.sync()
        if kind is Save:
            disk.save(state, lazily=effect.lazily)
        elif kind is Note:
            disk.journal.append((effect.cursors, str(self.boot) * effect.unsynced))
        elif kind is Mark:
            disk.markers[effect.deployment] = effect.marker
        elif kind is Post:
            self.books.posted(self, effect.signal)
            self._record(effect.signal)
        elif kind is Withdraw:
            disk.outbox.pop(effect.key, None)
        return None

    def poll(self, state):
        last = state.sources.get("heat") or Reading("heat")
        if self.fleet.is_cloud_down or not self.can_reach:
            state.sources = {"heat": Reading("heat", last.snapshot, error="no answer")}
        else:
            state.snapshot = self.fleet.updates[self.seen].snapshot
            state.sources = {"heat": Reading("heat", state.snapshot)}
        self.apply(state, Save())

    def probe(self, state):
        self.is_connected = False
        is_silent = self.fleet.is_cloud_down or not self.can_reach
        self.note(f"probes its source, which {'is silent' if is_silent else 'answers'}")
        self.books.probed(self, is_silent=is_silent)
        return "no answer" * is_silent

    def lock(self, group):
        return self.fleet.lock.seen_by(self)

    def foresee(self, task):
        files = self.rendered(self.fleet.published[task.snapshot])
        stale = [[name] for name in files if self.disk.files.get(name) != files[name]]
        return Ending("applied", files=_digests(files), events=stale)

    def run(self, state, task, before_writing):
        self.note(f"runs {task.step.label} ({task.reason}) on {task.snapshot}")
        self.fleet.hazard(self)
        if task.step.fault:
            self.books.excuse(self, "a hook cannot run")
            return Ending("failed", task.step.fault)
        self.books.runs(self, task)
        if (trouble := self._trouble(task)) and trouble.status != "rebooting":
            return trouble
        update, kind = self.fleet.published[task.snapshot], task.step.kind
        self.first_flaw = self.first_flaw or update.flaw * (not state.good)
        if kind == HEALTH:
            ending = APPLIED if self.is_well else Ending("failed", "check fails")
        elif kind == UNDO:
            ending = self._undo(task)
        elif kind == TEMPLATES:
            ending = self._templates(task, update, before_writing)
        elif kind == "cfn-init":
            self._write(
                task, {SHIPPED: "failing"} if update.flaw == "ships" else {}, before_writing
            )
            ending = APPLIED
        else:
            ending = self._hook(task, update)
        self.books.ran(self, task, ending)
        self.time += 0.1
        self.fleet.hazard(self)
        return trouble if trouble and ending is APPLIED else ending

    def deploy(self, state, job):
        if not job.starts:
            is_good = job.verdict and job.verdict.success
            return (APPLIED, {}) if is_good else (Ending("failed", job.reason), None)
        self.note(f"runs {job.deployment.label}")
        self.books.deploys(self, job)
        kind = self.fleet.published[job.deployment.id].script
        self.is_broken |= kind == "breaks"
        self.fleet.hazard(self)
        if kind == "reboots" and job.reason != "reboot":
            return Ending("rebooting"), None
        return APPLIED, {}

    def marker(self, deployment):
        return self.disk.markers.get(deployment) or Marker("started")

    def result(self, job, ending, said):
        if said is None and ending.status != "failed":
            return None
        name, success = job.deployment.id, ending.status != "failed"
        return Signal(name, "", name, self.name, success, deployment=name, instance=self.name)

    def reboot(self, label):
        self.wants_reboot = True
        return ""

    def deliver(self, order):
        sent = False
        for key, signal in list(self.disk.outbox.items()):
            is_due = signal.status == "pending" and key not in order.withhold
            if is_due and not self.fleet.is_cloud_down and self.can_reach:
                self.note(f"sends {signal.outcome} to {signal.label}: {signal.reason}")
                self.books.heard(self, signal)
                self.fleet.hazard(self)
                self._record(signal._replace(status="sent"))
                sent = True
        return sent

    def tell(self, work, ending):
        if ending.status not in ("applied", "not ready"):
            self.note(f"it has ended: {ending.status} {ending.error}")

    def has_moved_on(self, state):
        facts = self.loop.facts
        return self.is_stopping or self.pause != facts.pause or state.snapshot not in facts.on_offer

    # The steps.

    def _steps(self, state, offered):
        steps = [*self.drains * self.has_its_drains, *_INIT * self.fleet.has_init]
        if self.template or any(c.files for c in (state.cursor(TEMPLATES), *state.good_templates)):
            edition = self.template or ""
            steps.append(StepFacts(TEMPLATES, "", TEMPLATES, edition, edition, ("change", "boot")))
        steps += [*_HOOKS[:3], *_SHIPPED * (SHIPPED in self.disk.files), *_HOOKS[3:]]
        steps += [*self.added, *[_HEALTH] * self.fleet.has_checks]
        steps = [s._replace(fault="cannot run") if s.label == self.spoilt else s for s in steps]
        for place, step in enumerate(steps):
            if step.label in _WATCH_WEB or step.kind == TEMPLATES:
                cursor = state.cursor(step.label)
                behind = self._differing(step, cursor.applied, offered)
                untried = cursor.attempted and self._differing(step, cursor.attempted[-1], offered)
                steps[place] = (
                    step._replace(behind=behind, untried=untried) if behind or untried else step
                )
        return steps

    def _differing(self, step, old, offered):
        if step.kind == TEMPLATES or not old:
            return [new for new in offered if new != old]
        published = self.fleet.published
        return [new for new in offered if published[new].watched != published[old].watched]

    def _deployments(self, update):
        if not update.script:
            return ()
        return [
            DeploymentFacts(
                update.snapshot, "script", marker=self.disk.markers.get(update.snapshot)
            )
        ]

    def _drift(self, cursor):
        files, ours = self.disk.files, cursor.memo.get("marks", {})
        found = {
            name: "content" for name in ours if name in files and repr(files[name]) != ours[name]
        }
        is_same_boot = cursor.boot == str(self.boot)
        return found | {name: "deleted" for name in ours if is_same_boot and name not in files}

    def _listeners(self, update):
        if self._listening[0] is not update:
            name = update.snapshot
            blank = Signal(name, name, name, self.name, True, instance=self.name)
            self._listening = update, {blank.key: Listener(blank)}
        return self._listening[1]

    def _record(self, signal):
        if signal.deployment and signal.status in ("sent", "not awaited"):
            self.disk.markers[signal.deployment] = Marker("done", failed=not signal.success)
            self.disk.outbox.pop(result_key(signal.deployment), None)
        else:
            self.disk.outbox[signal.key] = signal

    def _trouble(self, task):
        waiting = self.troubles.get(task.step.label)
        if not waiting:
            is_cut_short = self.is_stopping and self.fleet.chance.random() < 0.5
            return Ending("interrupted", "was stopped") if is_cut_short else None
        if waiting[0] == "slow":  # Far longer than the others would wait for a silent holder.
            for _ in range(12):
                self.time += self.fleet.group["fail_after"] / 8 if self.fleet.group else 1
                self.fleet.run_others(self)
                self.fleet.now = max(self.fleet.now, self.time)
                self.loop.speak()
            waiting.pop(0)
            return None
        self.books.excuse(self, "a step has failed for an outside reason")
        return Ending(waiting.pop(0), "for an outside reason")

    def _templates(self, task, update, before_writing):
        stored = task.stored and self.disk.snapshots.get(task.stored[0])
        files = self.rendered(update) if task.stored is None else stored or {}
        if CONF in files and files[CONF][1] == "refused":
            return Ending("failed", "are refused", files=_digests(files))
        ours = {name: content for name, content in files.items() if name not in task.spared}
        self._write(task, ours, before_writing)
        marks = {name: repr(content) for name, content in files.items()}
        return Ending(
            "applied", files=_digests(files), kept=self._keep(files), memo={"marks": marks}
        )

    def _write(self, task, files, before_writing):
        stale = {name: new for name, new in files.items() if self.disk.files.get(name) != new}
        if stale:
            before_writing(self._keep({name: self.disk.files.get(name) for name in stale}))
            self.books.writes(self, task)
        for name, content in stale.items():
            self.disk.write_durably(name, content)
            self.fleet.hazard(self)

    def _undo(self, task):
        images = {}
        for name in reversed(task.stored):
            images |= self.disk.snapshots[name]
        for name, content in images.items():
            self.disk.write_durably(name, content)
            self.fleet.hazard(self)
        return APPLIED

    def _keep(self, files):
        self.disk.snapshots[name := f"files-{len(self.disk.snapshots)}"] = files
        return name

    def _hook(self, task, update):
        name, files = task.step.name, self.disk.files
        if task.reason == "drain":
            files[name] = "drained"
        elif task.reason == "rejoin":
            files.pop(name, None)
        elif name in ("30-stop", "90-start"):
            files["/pair"] = name
            files[f"/{name}"] = update.watched
        elif name == "60-shipped":
            return Ending("failed", "fails")
        elif name == "50-restart":
            flaw = files[CONF][1] if CONF in files else ""
            if flaw == "kills":
                raise Killed
            if flaw == "hook fails":
                return Ending("failed", "fails")
            self.restart_service()
        return APPLIED


_INIT = [StepFacts("cfn-init", "", "cfn-init", "1", "1")]
_HOOKS = [
    hook("20-mount", on=("boot",)),
    hook("30-stop"),
    hook("50-restart", files=(CONF,)),
    hook("90-start"),
]
_SHIPPED = [hook("60-shipped")]
_HEALTH = StepFacts(HEALTH, "", HEALTH, "1", "1")
_WATCH_WEB = ("cfn-init", "hook 30-stop", "hook 90-start")


def _difference(old, new):
    if old.watched != new.watched:
        return "watched"
    return "unwatched" if old.unwatched != new.unwatched else ""


def _digests(files):
    return {name: repr(content) for name, content in files.items()}
