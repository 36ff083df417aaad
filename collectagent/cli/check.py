"""`collectagent check`: everything that can be tried without changing or signalling anything."""

from __future__ import annotations

import argparse
import logging
import os
import tempfile
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from collectagent.agent.looking import Look
from collectagent.agent.setup import Setup
from collectagent.cli import display, options
from collectagent.config.settings import Settings
from collectagent.core.records import State
from collectagent.errors import AgentError, ConfigError, Exit
from collectagent.metadata import paths
from collectagent.metadata.redaction import MASK, is_secret
from collectagent.signals import handles
from collectagent.signals.outbox import listeners
from collectagent.state.workspace import Workspace
from collectagent.steps.hooks import Hook
from collectagent.steps.launcher import View, search_paths
from collectagent.steps.scripts import find_hook
from collectagent.steps.templates import is_named
from collectagent.system import process, programs
from collectagent.system.log import Complaints
from collectagent.system.output import Output
from collectagent.system.trust import require_trusted
from collectagent.templates import tree

_SELF_CHECK_TIMEOUT = 30
_FOR_HOOKS_ONLY = ("watch", "files", "on", "stage")


class Finding(NamedTuple):
    subject: str
    text: str
    trouble: int = Exit.OK
    warning: bool = False


class _Noted(Complaints):
    def __init__(self) -> None:
        super().__init__()
        self.texts: dict[str, str] = {}

    def say(self, topic: str, text: str, level: int = logging.WARNING) -> bool:
        self.texts[topic] = text
        return True


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.epilog = """\
It sends no signal, stores nothing, and runs only hooks that have a `collectagent-check` header.
It exits as `collectagent --once` would.

example:
  collectagent check --config new.yaml"""


def run(arguments: argparse.Namespace) -> int:
    setup, noted = Setup(options.loader(arguments)), _Noted()
    look, settings, view = Look(setup, noted), setup.local, None
    try:
        require_trusted(look.store.directory)
        view, settings = look.poll(), look.settings
        findings = list(_sources(look.state, noted))
    except AgentError as error:
        findings = [Finding("settings", str(error), error.exit_code)]
    if fault := look.store.disk.obstacle() or look.store.fault():
        findings.append(Finding("state", fault, Exit.USAGE))
    hooks = _found(setup.hooks, settings, findings)
    checks = _found(setup.checks, settings, findings)
    findings += [_hook(hook, view) for hook in hooks or ()]
    findings += map(_health_check, checks or ())
    if hooks == []:
        findings.append(Finding("hooks", f"there are none in {settings.hooks_dir}", warning=True))
    is_prepared = settings.cfn_init.enabled or any(hook.stage == "prepare" for hook in hooks or ())
    findings += _templates(settings, view, accounts=not is_prepared)
    findings += [Finding("settings", text, warning=True) for text in settings.mistakes]
    findings += _file_watches(hooks or (), settings)
    findings += _lock(look)
    if view:
        findings += [*_handles(view, look), *_deployments(view)]
    findings.sort(key=lambda finding: (not finding.trouble, not finding.warning))
    marks = [
        ("FAIL", "red") if f.trouble else ("warn", "yellow") if f.warning else ("ok", "")
        for f in findings
    ]
    rows = [(mark, f.subject, f.text) for (mark, _), f in zip(marks, findings)]
    display.table(rows, [colour for _, colour in marks])
    if origins := sorted(settings.origins.items()):
        display.say()
        display.say("settings that are not defaults:")
        display.table([(f"  {n}", _value(settings, n), f"from {origin}") for n, origin in origins])
    return next((finding.trouble for finding in findings if finding.trouble), Exit.OK)


def _sources(state: State, noted: _Noted) -> Iterator[Finding]:
    for name, reading in state.sources.items():
        trouble = Exit.UNAVAILABLE if reading.error and not reading.optional else Exit.OK
        yield Finding(f"source {name}", reading.error or "answers", trouble, bool(reading.error))
    others = (text for topic, text in noted.texts.items() if topic not in state.sources)
    yield from (Finding("metadata", text, warning=True) for text in others)


def _found(
    find: Callable[[Settings], Sequence[Hook]], settings: Settings, findings: list[Finding]
) -> list[Hook] | None:
    try:
        return list(find(settings))
    except ConfigError as error:
        findings.append(Finding("hooks", str(error), error.exit_code))
        return None


def _program(subject: str, hook: Hook, if_sound: str) -> Finding:
    if hook.fault:
        return Finding(subject, str(hook.fault), hook.fault.exit_code)
    try:
        user = hook.account()
    except KeyError:
        return Finding(subject, f"runs as {hook.user}, and there is no such user yet", warning=True)
    with tempfile.TemporaryDirectory() as scratch:
        space, said = Workspace(Path(scratch), user), Output(keep=1000)
        env = search_paths(space)
        if cause := programs.why_unrunnable(hook.argv[0], env["PATH"]):
            return Finding(subject, f"cannot run: {cause}", Exit.HOOK_FAILED)
        if hook.check:
            space.hand_over()
            argv = (*hook.argv, *hook.check)
            command = process.Command(argv, env, user=user, timeout=_SELF_CHECK_TIMEOUT)
            if problem := process.run(command, said, said).problem:
                return Finding(subject, said.masked.strip() or problem, Exit.HOOK_FAILED)
    return Finding(subject, if_sound)


def _health_check(check: Hook) -> Finding:
    finding = _program(f"health check {check.name}", check, "can run")
    usual = Hook()
    if finding.trouble or all(getattr(check, n) == getattr(usual, n) for n in _FOR_HOOKS_ONLY):
        return finding
    text = "its watch, on and stage headers do nothing: checks run after every change"
    return finding._replace(text=text, warning=True)


def _hook(hook: Hook, view: View | None) -> Finding:
    subject = hook.label
    watched = [*(paths.show(pattern) or "everything" for pattern in hook.watch), *hook.files]
    finding = _program(subject, hook, f"watches {', '.join(watched)}")
    for pattern in () if finding.trouble or finding.warning else hook.watch:
        if view and not any(True for _ in paths.find(view.document, pattern)):
            return Finding(
                subject, f"watches {paths.show(pattern)}, which the metadata lacks", warning=True
            )
    return finding


def _templates(settings: Settings, view: View | None, *, accounts: bool) -> Iterator[Finding]:
    directory = settings.templates_dir
    try:
        if directory and directory.is_dir():
            remarks = tree.remarks_on(directory)
            yield from (Finding("templates", remark, warning=True) for remark in remarks)
        if directory and tree.fingerprint(directory, required=is_named(settings)):
            tree.require_trusted_tree(directory)
            tree.validate(directory, accounts=accounts, required=is_named(settings))
            policy = settings.missing_keys
            missing = view and tree.missing_keys_in(directory, view.document, missing_keys=policy)
            yield from (Finding("templates", warning, warning=True) for warning in missing or ())
            yield Finding("templates", f"those in {directory} are well formed")
    except AgentError as error:
        yield Finding("templates", str(error), error.exit_code)


def _file_watches(hooks: Sequence[Hook], settings: Settings) -> Iterator[Finding]:
    directory = settings.templates_dir
    found = os.walk(directory, followlinks=True) if directory else ()
    names = [f"/{Path(d, n).relative_to(directory or '/')}" for d, _, files in found for n in files]
    for hook in hooks:
        for glob in (g for g in hook.files if not any(paths.fits(name, g) for name in names)):
            text = f"watches {glob}, which no template renders: only rendered files are watched"
            yield Finding(hook.label, text, warning=True)


def _lock(look: Look) -> Iterator[Finding]:
    if group := look.server.observer.group(look.state):
        try:
            look.server.observer.settings = look.settings
            look.server.lock(group).read()
        except AgentError as error:
            yield Finding("rollout", str(error), error.exit_code)
        else:
            yield Finding("rollout", f"the lock of group {group['group']} answers")


def _handles(view: View, look: Look) -> Iterator[Finding]:
    found, problem = listeners(look.setup.handles(view), look.state.instance)
    if problem:
        yield Finding("handle", problem, Exit.USAGE)
    elif not found:
        where = ", ".join(map(paths.show, view.settings.completion.path))
        yield Finding("handle", f"the metadata has none at {where}, so none is signalled")
    signals = look.store.outbox.all()
    for key, listener in found.items():
        handle = handles.parse(listener.blank.handle)
        assert handle
        subject, last = f"handle {handle.label}", signals.get(key)
        if last and last.error and not last.heard_before:
            yield Finding(
                subject, f"{last.outcome} is {last.status}: {last.error}", Exit.UNDELIVERED
            )
        elif last and last.status != "pending":
            yield Finding(subject, f"{last.outcome} is {last.status}")
        elif handle.expiry:
            yield Finding(subject, handle.expiry, warning=True)
        else:
            yield Finding(subject, "is well formed")


def _deployments(view: View) -> Iterator[Finding]:
    for deployment in view.deployments if view.settings.deployments.enabled else ():
        try:
            if not deployment.is_metadata and deployment.group != "script":
                find_hook(deployment.group, view.settings.deployments.hooks_dir)
        except ConfigError as error:
            yield Finding(f"deployment {deployment.name}", str(error), Exit.HOOK_FAILED)


def _value(settings: Settings, name: str) -> str:
    if name != "secrets" and (is_secret((name,), ()) or name.endswith(".user_id")):
        return MASK
    value: Any = settings.value(name)
    items = value if isinstance(value, tuple) else [value]
    shown = (
        paths.show(i) if isinstance(i, tuple) else f"{i:g}" if type(i) is float else str(i)
        for i in items
    )
    return ", ".join(shown) or "(none)"
