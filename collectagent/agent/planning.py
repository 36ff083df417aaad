"""Gathering what a plan needs, and the plan itself. Nothing is run or written here."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from collectagent import templates
from collectagent.apply.hooks import Hook, Step
from collectagent.apply.plan import Planner
from collectagent.apply.view import View
from collectagent.errors import AgentError
from collectagent.state.records import Cursor, State
from collectagent.state.store import Store
from collectagent.system import host
from collectagent.system.control import Control

_MOST_ABSENT_HOOKS = 20


class Plan(NamedTuple):
    templates: Step | None
    rendered: Sequence[templates.Rendered]
    template_error: AgentError | None
    hooks: Sequence[Step]

    @property
    def steps(self) -> list[Step]:
        return [*([self.templates] if self.templates else []), *self.hooks]


def enrol(state: State, hooks: Sequence[Hook], view: View, store: Store) -> None:
    """Give each hook a cursor. One that is switched off for a while keeps its own."""
    for hook in hooks:
        if hook.name not in state.cursors:
            cursor = state.cursors[hook.name] = Cursor()
            if (applied := hook.inherited(view)) is not None:
                cursor.applied, cursor.fingerprint = store.snapshots.put(applied), hook.fingerprint
    state.hooks = [hook.name for hook in hooks]
    absent = sorted(state.cursors.keys() - state.hooks, key=lambda name: state.cursors[name].at)
    for name in absent[:-_MOST_ABSENT_HOOKS]:
        del state.cursors[name]


def make_plan(
    state: State,
    hooks: Sequence[Hook],
    view: View,
    store: Store,
    control: Control,
    *,
    retry_failures: bool,
) -> Plan:
    settings = view.settings
    planner = Planner(view, store.snapshots.get, host.now(), retry_failures=retry_failures)
    directory = settings.templates_dir
    fingerprint = templates.fingerprint(directory) if directory else ""
    state.templates = (state.templates or Cursor()) if fingerprint else None
    step, error = None, None
    rendered: Sequence[templates.Rendered] = ()
    digests = state.templates.files if state.templates else {}
    if directory and state.templates:
        step = planner.templates(state.templates, f"{fingerprint} {settings.render_root}")
        if step.due and not step.wait:
            try:
                templates.require_trusted_tree(directory)
                rendered = templates.render(
                    directory,
                    view.document,
                    settings.render_root,
                    control=control,
                    timeout=settings.hook_timeout,
                )
                digests = {file.name: file.digest for file in rendered}
            except AgentError as failure:
                error = failure
        step = step._replace(files=digests)
    steps = [planner.hook(hook, state.cursors[hook.name], digests) for hook in hooks]
    return Plan(step, rendered, error, steps)
