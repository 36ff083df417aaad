"""`collectagent check`: everything that can be tried without changing or signalling anything."""

from __future__ import annotations

import argparse
import logging
import pwd
from collections.abc import Iterator
from typing import Any, NamedTuple

from collectagent import templates
from collectagent.agent.collect import Collector
from collectagent.agent.completion import read_handles
from collectagent.agent.looking import own_state
from collectagent.agent.setup import Setup
from collectagent.apply.hooks import Hook
from collectagent.apply.run_deployment import find_hook
from collectagent.apply.view import View
from collectagent.cli import display, options
from collectagent.cloud.client import Cloud
from collectagent.config.settings import Settings
from collectagent.errors import AgentError, ConfigError, Exit
from collectagent.metadata import paths
from collectagent.metadata.redaction import MASK, is_secret
from collectagent.signals import handles
from collectagent.state.records import State
from collectagent.state.store import Store
from collectagent.system.log import Complaints
from collectagent.system.trust import require_trusted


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
It runs no hook, sends no signal and stores nothing. It exits as `collectagent --once` would.

example:
  collectagent check --config new.yaml"""


def run(arguments: argparse.Namespace) -> int:
    setup, noted = Setup(options.loader(arguments)), _Noted()
    store, state = own_state(setup)
    settings, view = setup.local, None
    try:
        require_trusted(store.directory)
        settings, view, _, _ = Collector(setup, store, Cloud(), noted).collect(state)
        findings = list(_sources(state, noted))
    except AgentError as error:
        findings = [Finding("settings", str(error), error.exit_code)]
    findings += [*_hooks(setup, settings, view), *_templates(settings)]
    if view:
        findings += [*_handles(view, store), *_deployments(view)]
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


def _hooks(setup: Setup, settings: Settings, view: View | None) -> Iterator[Finding]:
    try:
        hooks = setup.hooks(settings)
    except ConfigError as error:
        yield Finding("hooks", str(error), error.exit_code)
    else:
        yield from (_hook(hook, view) for hook in hooks)
        if not hooks:
            yield Finding("hooks", f"there are none in {settings.hooks_dir}", warning=True)


def _hook(hook: Hook, view: View | None) -> Finding:
    subject = f"hook {hook.name}"
    if hook.fault:
        return Finding(subject, str(hook.fault), hook.fault.exit_code)
    if hook.user and not _user_exists(hook.user):
        return Finding(subject, f"runs as {hook.user}, and there is no such user yet", warning=True)
    for pattern in hook.watch if view else ():
        if view and not any(True for _ in paths.find(view.document, pattern)):
            return Finding(
                subject, f"watches {paths.show(pattern)}, which the metadata lacks", warning=True
            )
    watched = [paths.show(pattern) or "everything" for pattern in hook.watch]
    return Finding(subject, f"watches {', '.join([*watched, *hook.files])}")


def _templates(settings: Settings) -> Iterator[Finding]:
    directory = settings.templates_dir
    try:
        if directory and templates.fingerprint(directory):
            templates.require_trusted_tree(directory)
            templates.validate(directory)
            yield Finding("templates", f"those in {directory} are well formed")
    except AgentError as error:
        yield Finding("templates", str(error), error.exit_code)


def _handles(view: View, store: Store) -> Iterator[Finding]:
    found, problem = read_handles(handles.wanted_by(view.settings, view.document))
    if problem:
        yield Finding("handle", problem, Exit.USAGE)
    elif not found:
        where = ", ".join(map(paths.show, view.settings.completion.path))
        yield Finding("handle", f"the metadata has none at {where}, so none is signalled")
    signals = {signal.handle_key: signal for signal in store.outbox.all().values()}
    for key, (_, handle) in found.items():
        subject, last, age = f"handle {handle.label}", signals.get(key), handle.age or 0
        if last and last.error and not last.heard_before:
            yield Finding(
                subject, f"{last.outcome} is {last.status}: {last.error}", Exit.UNDELIVERED
            )
        elif last and last.status != "pending":
            yield Finding(subject, f"{last.outcome} is {last.status}")
        elif age > handles.URL_LIFETIME:
            expired = (
                f"has most likely expired: Heat signed it {age / 60:.0f} minutes ago, and Keystone "
                "accepts it for 15 unless the operator raises [credential] auth_ttl"
            )
            yield Finding(subject, expired, warning=True)
        else:
            yield Finding(subject, "is well formed")


def _deployments(view: View) -> Iterator[Finding]:
    for deployment in view.deployments if view.settings.deployments.enabled else ():
        try:
            if not deployment.is_metadata and deployment.group != "script":
                find_hook(deployment.group, view.settings.deployments.hooks_dir)
        except ConfigError as error:
            yield Finding(f"deployment {deployment.name}", str(error), Exit.HOOK_FAILED)


def _user_exists(name: str) -> bool:
    try:
        return bool(pwd.getpwnam(name))
    except KeyError:
        return False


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
