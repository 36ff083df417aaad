"""The promises of docs/promises.md, checked from books kept apart from the agents' state."""

from collections import defaultdict

from collectagent.core.phases import Phase
from collectagent.core.records import HEALTH, TEMPLATES, UNDO
from tests.simulator.server import CONF, SHIPPED, STATIC

STRANGER = "stranger"  # A member of the group that is not simulated.


class Broken(AssertionError):
    pass


def promise(holds, words):
    if not holds:
        raise Broken(words)


class Page:
    """What is known of one server."""

    def __init__(self):
        self.is_built = False  # Its first boot is over.
        self.trying = None  # The update by which it has been disturbed, until that is settled.
        self.before = None  # Its files, as they were before that.
        self.last_passed = None, None  # Both, for the last change that has passed.
        self.good_before = None
        self.passed_checks = False  # Since it was last changed.
        self.has_probed = True
        self.ran_on = {}  # What each hook last succeeded on.
        self.excuses = set()
        self.is_unaware = False  # It could not ask the lock at its first boot.
        self.scripts = set()
        self.heard = {}
        self.turn_began = 0


class Books:
    def __init__(self, fleet):
        self.fleet, self.pages = fleet, defaultdict(Page)
        self.rejected = {}  # By a version's name: who has failed on it, and when.
        self.passed = defaultdict(set)
        self.is_lock_tampered = False  # An operator has released or deleted something.
        self.runs_in_all = 0

    def excuse(self, server, why):
        self.pages[server].excuses.add(why)

    def could_not_ask(self, server):
        self.pages[server].is_unaware = True
        self.fleet.has_had_silence |= not server.can_connect

    # Steps.

    def runs(self, server, task):
        page, update = self.pages[server], self.fleet.published[task.snapshot]
        self.runs_in_all += 1
        promise(not server.pause, "a step ran during a pause")
        if task.reason == "rejoin":
            is_checked = page.passed_checks or not self.fleet.has_checks
            promise(is_checked, "a server rejoined its pool before its checks had passed")
        elif task.reason == "drain":
            promise(page.is_built, "a first boot drained")
            self._has_slot(server, task)
        elif task.step.kind not in (HEALTH, TEMPLATES) and task.step.name != "20-mount":
            if task.reason == "change" and task.step.label in page.ran_on:
                is_real = page.ran_on[task.step.label] != self._watched(server, task, update)
                promise(is_real or "edited" in page.excuses, "a hook ran for no real change")
            self.writes(server, task)
        elif task.step.name == "20-mount" and page.is_built and not page.trying:
            self._boots_on_what_it_may(server, update)

    def writes(self, server, task):
        page, update = self.pages[server], self.fleet.published[task.snapshot]
        page.passed_checks = False
        if task.routine:
            if task.step.kind == TEMPLATES and server.disk.files.get(STATIC) == "by hand":
                for files in filter(None, (page.before, page.last_passed[1])):
                    files[STATIC] = "static"  # A hand edit lasts only until the next boot.
            return
        if not page.is_built:
            self._may_boot_on(server, update)
            return
        self._has_slot(server, task)
        if not (task.undoing or task.step.kind == UNDO):
            can_drain = server.drains and server.has_its_drains
            promise(not (can_drain and server.is_in_pool), "a server changed in its pool")
            self._may_try(server, update)
            page.has_probed = False
        if page.before is None:
            page.before = {name: server.disk.files.get(name) for name in (CONF, STATIC, SHIPPED)}
        page.trying = page.trying if task.undoing and page.trying else update

    def ran(self, server, task, ending):
        page = self.pages[server]
        if task.step.kind == HEALTH:
            page.passed_checks = ending.status == "applied" or task.reason == "watch"
        elif ending.status == "applied":
            update = self.fleet.published[task.snapshot]
            page.ran_on[task.step.label] = self._watched(server, task, update)

    def deploys(self, server, job):
        page, run = self.pages[server], (job.deployment.id, job.reason)
        promise(run not in page.scripts, "a deployment ran twice")
        page.scripts.add(run)
        if self.fleet.published[job.deployment.id].script == "breaks":
            self.excuse(server, "a script has broken it")
            if job.was_healthy:
                self.excuse(server, f"{job.deployment.id} must fail")

    def probed(self, server, *, is_silent):
        page = self.pages[server]
        page.has_probed = not is_silent
        if is_silent and self.fleet.is_cloud_down:
            page.excuses.add("the cloud was down")

    # Signals and decisions.

    def posted(self, server, signal):
        if signal.status != "pending" or signal.author:
            return
        if signal.deployment:
            must_fail = f"{signal.deployment} must fail" in self.pages[server].excuses
            is_mended = not server.is_broken or server.troubles
            is_stalled = server.loop.decision.status.phase in (Phase.APPLYING, Phase.UNDOING)
            is_true = not must_fail or is_mended or is_stalled
            promise(not signal.success or is_true, "a script that broke its server succeeded")
        elif signal.success:
            self._success_is_true(server, self.fleet.published[signal.handle])
        else:
            self._failure_is_true(server, signal)

    def heard(self, server, signal):
        if not signal.deployment:
            self.pages[server].heard[signal.handle] = signal

    def decided(self, server, decision):
        """Of a decision, only what `status` and `get` would show is looked at."""
        page, status = self.pages[server], decision.status
        moves = [condition for _, condition in decision.moves]
        if decision.state.good and page.good_before == decision.state.good.at:
            page.trying, page.before = page.last_passed  # It had passed, and is on trial again.
            page.good_before = None
        elif decision.state.before:
            page.good_before = decision.state.before.at
        if "must_go_back" in moves and page.trying and decision.state.rejected:
            self._note_failure(server, page.trying, decision.state.rejected.cause)
        if "is_back" in moves:
            self._is_rolled_back(server)
            page.trying = page.before = None
        elif "has_passed" in moves:
            if page.trying:
                page.last_passed = page.trying, page.before
                if server in self.rejected.get(page.trying.name, [()])[0]:  # Its verdict ends.
                    del self.rejected[page.trying.name]
            page.is_built, page.trying, page.before = True, None, None
        if status.phase is Phase.WAITING and page.is_built and not page.trying and server.template:
            shown = self.fleet.published[decision.state.in_force.snapshot]
            applied = server.disk.files.get("/30-stop", shown.watched)
            promise(shown.watched == applied, "`get` gave a change that waits")
        if (line := status.line("rollback")) and line.status != "in force":
            promise("is rolled back" not in line.sentence, "an unfinished rollback was called done")

    def lock_has_changed(self, before, after):
        fleet, holders = self.fleet, after["holders"]
        for name in holders.keys() - {STRANGER, *before["holders"]}:
            self.pages[fleet.named[name]].turn_began = fleet.now
            promise(len(holders) <= fleet.group["at_once"], "more than at_once had a slot")
        for name in before["holders"].keys() - {STRANGER, *holders}:
            server, page = fleet.named[name], self.pages[fleet.named[name]]
            if not page.is_built and (update := page.last_passed[0]):  # Before it was rebuilt.
                self.passed[update.watched].add(server)
            elif page.is_built and not self.is_lock_tampered:
                # Not what it serves, which for a server without the template is an older version.
                self.passed[server.disk.files.get("/30-stop")].add(server)

    def frees_its_slot(self, server):
        """Judged when it is sent. A server may fail anew while the request is on its way."""
        page = self.pages[server]
        if page.is_built and not self.is_lock_tampered:
            promise(server.is_in_pool, "a slot was passed on before the rejoin")
            promise(not page.trying, "a slot was passed on in the middle of a change")

    # What they rest on.

    def _watched(self, server, task, update):
        return server.disk.files.get(CONF) if task.step.files else update.watched

    def _has_slot(self, server, task):
        if self.fleet.group and not (self.is_lock_tampered or task.undoing):
            is_holder = server.name in self.fleet.lock.record["holders"]
            is_undoing = server.loop.state.phase is Phase.UNDOING
            promise(is_holder or is_undoing, "a server changed without a slot")
            stored = server.disk.state.group_in_use
            promise(stored or is_undoing, "a slot was used before that was on disk")

    def _may_try(self, server, update):
        page = self.pages[server]
        is_new = not page.trying or page.trying.watched != update.watched
        applied = server.disk.files.get("/30-stop")
        if not (self.fleet.group and is_new and applied != update.watched) or self.is_lock_tampered:
            return
        others = [s for s, p in self.pages.items() if s is not server and p.trying]
        trying = [s for s in others if self.pages[s].trying.name == update.name]
        trying = [s for s in trying if not self._is_repeating(s)]
        trying = [s for s in trying if s.loop and not s.loop.state.rejected]
        trying = [
            s for s in trying if s.loop.state.in_force.snapshot == self.pages[s].trying.snapshot
        ]
        passes = len(self.passed[update.watched])
        promise(len(trying) <= passes, "more servers tried a version than had passed it")
        who, when = self.rejected.get(update.name, ({server}, 0))
        # After a pass, a server that fails in its watch holds no slot until it reaches the lock.
        is_race = passes and page.turn_began <= max(when, self.fleet.lock.back_at) + 10
        promise(server in who or is_race, "a server applied a version that another had rejected")

    def _is_repeating(self, server):
        """An edit or damaged state has it run its steps again, on data that it has passed."""
        page = self.pages[server]
        return "edited" in page.excuses and page.trying == page.last_passed[0]

    def _may_boot_on(self, server, update):
        page, verdicts = self.pages[server], self.fleet.verdicts_at_birth.get(server, ())
        is_barred = update.name in verdicts and update.name in self.rejected
        is_excused = page.is_unaware or self.is_lock_tampered
        promise(not is_barred or is_excused, "a new server booted on a rejected version")
        if not is_barred:  # It has begun in good faith, and a later verdict does not stop it.
            self.fleet.verdicts_at_birth[server] = set(verdicts) - {update.name}

    def _boots_on_what_it_may(self, server, update):
        applied = server.disk.files.get("/30-stop", update.watched)
        has_turn = server.name in self.fleet.lock.record["holders"] or not self.fleet.group
        is_allowed = update.watched == applied or has_turn or self.is_lock_tampered
        promise(is_allowed, "a boot's hook got a change that waits")

    def _note_failure(self, server, update, cause):
        if update.flaw and cause == "failure" and not self.pages[server].excuses:
            self.rejected.setdefault(update.name, (set(), self.fleet.now))[0].add(server)

    def _success_is_true(self, server, update):
        page, files = self.pages[server], server.disk.synced
        applied = [files.get("/30-stop"), files.get("/90-start")]
        promise(applied == [update.watched] * 2, "SUCCESS came before the work was on disk")
        promise(files.get("/pair") == "90-start", "SUCCESS came with a held-back hook not run")
        promise(server.is_in_pool, "SUCCESS came before the rejoin")
        promise(page.passed_checks or not self.fleet.has_checks, "SUCCESS came before the checks")
        if server.template and "edited" not in page.excuses:
            wanted = server.rendered(update)[CONF]
            promise(files.get(CONF) == wanted, "SUCCESS came on a file that is not ours")
            promise(server.serving == wanted, "SUCCESS came before the restart")
        if self.fleet.rolls_back and page.is_built and update.flaw == "cuts":
            promise(page.has_probed, "SUCCESS came for a change that cut the server off")
        is_first = self.fleet.group and not self.passed[update.watched] and page.turn_began
        if update.flaw == "late" and is_first and not page.excuses and not self.is_lock_tampered:
            promise(False, "the first server did not watch its change")
        self.rejected.pop(update.name, None)

    def _failure_is_true(self, server, signal):
        update, page = self.fleet.published[signal.handle], self.pages[server]
        is_bad = update.flaw or update.ignored == "bad" or server.template in ("bad", None)
        is_held = "held back" in signal.reason
        is_stuck = self.fleet.has_had_trouble and is_held
        is_true = is_bad or page.excuses or is_stuck or "interrupted 5" in signal.reason
        promise(is_true, f"FAILURE came for a good change: {signal.reason}")
        if "silent" in signal.reason and STRANGER not in signal.reason:  # That one never speaks.
            promise(self.fleet.has_had_silence, "a holder that was at work was taken for dead")

    def _is_rolled_back(self, server):
        page, files = self.pages[server], server.disk.files
        if page.before and "edited" not in page.excuses:
            found = {name: files.get(name) for name in page.before}
            promise(found == page.before, f"a rollback left {found}, and not {page.before}")
        promise(files.get("/pair") == "90-start", "a rollback left a held-back hook not run")
        promise(server.is_in_pool, "a rollback ended out of the pool")
