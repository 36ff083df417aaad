"""Carrying out a plan's templates and hooks, with each cursor on disk before and after."""

from __future__ import annotations

import logging
import time

from collectagent.agent.completion import Completion
from collectagent.agent.conclusion import Work
from collectagent.agent.planning import Plan
from collectagent.apply import progress
from collectagent.apply.hooks import Step
from collectagent.apply.launcher import Launcher
from collectagent.apply.run_hook import Run, run_hook
from collectagent.apply.view import View
from collectagent.errors import AgentError
from collectagent.state.records import Cursor, Progress, State
from collectagent.system import host
from collectagent.system.log import Complaints, log, mask, secrets


class Applier:
    def __init__(self, launcher: Launcher, completion: Completion) -> None:
        self._launcher = launcher
        self._completion = completion
        self._store = launcher.store
        self._complaints = Complaints()
        self._work = Work()

    def carry_out(self, plan: Plan, state: State, view: View, work: Work) -> None:
        self._work = work
        if plan.templates and plan.templates.due and state.templates:
            if not plan.templates.wait:
                self._write_templates(plan, plan.templates, state.templates, state, view)
            if state.templates.status != "applied":
                return
        for step in plan.hooks:
            cursor = state.cursors[step.hook.name]
            if self._launcher.control.stopping:
                return
            if step.hook.fault:
                self._refuse(f"hook {step.hook.name}", cursor, step.hook.fault, "cannot run: ")
            elif step.reason and step.response == "note":
                progress.succeed(cursor, step, view, host.now())
            elif step.due and not step.wait:
                self._run(step, cursor, state, view)
            if step.due and cursor.status != "applied" and step.hook.blocks_later:
                return

    def _write_templates(
        self, plan: Plan, step: Step, cursor: Cursor, state: State, view: View
    ) -> None:
        progress.begin(cursor, step, view)
        try:
            if plan.template_error:
                raise plan.template_error
            differences = ((file, file.difference()) for file in plan.rendered)
            if stale := [(file, why) for file, why in differences if why]:
                self._store.save(state)
            for file, why in stale:
                file.write()
                log.info("rendered %s (%s)", file.target, why)
                self._work.runs.append([f"file {file.name}", step.reason, why])
        except AgentError as error:
            if self._launcher.control.stopping:
                progress.stop(cursor, "interrupted", "were cut short with the agent", host.now())
            else:
                self._refuse("templates", cursor, error, "failed: ")
                self._work.runs.append(["templates", step.reason, "failed"])
        else:
            progress.succeed(cursor, step, view, host.now())
            self._complaints.settle("templates")
        self._store.save(state)

    def _refuse(self, name: str, cursor: Cursor, error: AgentError, verb: str) -> None:
        text = mask(f"{verb}{error}")
        self._work.failure = error.exit_code
        self._complaints.say(name, f"{name} {text}", logging.ERROR)
        if cursor.status != "failed" or cursor.error != text or not cursor.failing_since:
            progress.stop(cursor, "failed", text, host.now())

    def _run(self, step: Step, cursor: Cursor, state: State, view: View) -> None:
        name = f"hook {step.hook.name}"
        attempted = map(self._store.snapshots.get, cursor.attempted)
        secrets.learn("previous", [step.previous, *attempted])
        self._completion.before_run(name)
        progress.begin(cursor, step, view)
        self._store.save(state)
        self._complaints.settle(name)
        self._launcher.control.notify(f"STATUS=running {name}")
        log.info("running %s (%s)", name, step.reason)
        started = time.monotonic()
        run = run_hook(self._launcher, step, cursor, view)
        self._completion.adopt(name, run.signals)
        status = _progress_after(run, step)
        if status == "applied":
            progress.succeed(cursor, step, view, host.now(), run.output)
            log.info("%s succeeded in %.1f s", name, time.monotonic() - started)
        elif status == "not ready":
            progress.stop(
                cursor, status, "is not ready" + (run.tail and f": {run.tail}"), host.now()
            )
            log.info("%s is not ready, and will be asked again", name)
        else:
            progress.stop(cursor, status, run.error, host.now())
            cursor.output, cursor.hopeless = run.output, cursor.hopeless or run.result.timed_out
            log.error("%s %s", name, run.result.problem)
        self._store.save(state)
        self._work.runs.append([name, step.reason, status])


def _progress_after(run: Run, step: Step) -> Progress:
    if not run.result.problem:
        return "applied"
    if run.result.interrupted:
        return "interrupted"
    waiting = run.result.status == step.hook.not_ready_status and not run.result.timed_out
    return "not ready" if waiting else "failed"
