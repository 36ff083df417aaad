"""Deciding what is due, and why. Nothing here has an effect."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping
from fnmatch import fnmatchcase

from collectagent.apply.hooks import Hook, Step
from collectagent.apply.view import View
from collectagent.config.settings import Settings
from collectagent.metadata.diff import Change, diff, narrow
from collectagent.metadata.document import Document, digest_bytes
from collectagent.state.records import Cursor
from collectagent.system.host import Moment


class Planner:
    def __init__(
        self,
        view: View,
        recall: Callable[[str], Document | None],
        now: Moment,
        *,
        retry_failures: bool,
    ) -> None:
        """`recall` gives an earlier snapshot, or None if it is lost."""
        self._view = view
        self._recall = recall
        self._now = now
        self._retry_failures = retry_failures
        self._differences: dict[str, list[Change]] = {view.snapshot: []}

    def templates(self, cursor: Cursor, fingerprint: str) -> Step:
        """They may use any path, and a reboot may have emptied the places that they fill."""
        hook = Hook("templates", (), fingerprint, on=("change", "boot"))
        news = cursor.attempted[-1:] != [self._view.snapshot]
        news = news or cursor.attempted_fingerprint != fingerprint
        reason = self._reason(hook, cursor, changed=cursor.applied != self._view.snapshot)
        return Step(hook, reason, news=news, wait=0 if news else self._wait(hook, cursor))

    def hook(self, hook: Hook, cursor: Cursor, rendered: Mapping[str, str]) -> Step:
        files = {n: d for n, d in rendered.items() if any(fnmatchcase(n, g) for g in hook.files)}
        names = sorted({*files, *cursor.files, *cursor.attempted_files})
        changed_files = [
            name
            for name in names
            if files.get(name) != cursor.files.get(name) or name in cursor.attempted_files
        ]
        unseen = cursor.checked != mark(hook, self._view)
        changed = bool(changed_files) or (unseen and self._differs(cursor.applied, hook))
        if not (reason := self._reason(hook, cursor, changed=changed)):
            return Step(hook, files=files)
        news = (
            not cursor.attempted
            or cursor.attempted_fingerprint != hook.fingerprint
            or self._differs(cursor.attempted[-1], hook)
            or any(
                files.get(name, "") != cursor.attempted_files.get(name) for name in changed_files
            )
        )
        previous = self._recall(cursor.applied) if cursor.applied else None
        wait = 0 if news else self._wait(hook, cursor)
        changes = self._changes(hook, cursor)
        step = Step(hook, reason, previous, changes, files, changed_files, news, wait)
        return step._replace(response=hook.response(step, self._view))

    def _wait(self, hook: Hook, cursor: Cursor) -> float:
        """Seconds until an unfinished hook is worth running again on the same data."""
        if cursor.status == "failed" and cursor.ended and not self._retry_failures:
            return math.inf
        return back_off(hook, cursor, self._view.settings, self._now)

    def _reason(self, hook: Hook, cursor: Cursor, *, changed: bool) -> str:
        if cursor.status == "due" and cursor.reason == "force":
            return "force"
        if cursor.attempted:
            return "retry" if cursor.attempted_fingerprint == hook.fingerprint else "edited"
        if not cursor.applied:
            return "first"
        if cursor.fingerprint != hook.fingerprint:
            return "edited"
        if "boot" in hook.on and cursor.boot != self._now.boot:
            return "boot"
        return "change" if changed and "change" in hook.on else ""

    def _changes(self, hook: Hook, cursor: Cursor) -> list[Change]:
        """A failed run may have applied any part of its data, so that must be undone too."""
        found: dict[tuple[str, ...], Change] = {}
        for snapshot in (cursor.applied, *reversed(cursor.attempted)):
            for change in self._since(snapshot, hook):
                found.setdefault(change.keys, change)
        return list(found.values())

    def _differs(self, snapshot: str, hook: Hook) -> bool:
        """What a lost snapshot held cannot be known, so it counts as different."""
        return not snapshot or self._recall(snapshot) is None or bool(self._since(snapshot, hook))

    def _since(self, snapshot: str, hook: Hook) -> list[Change]:
        if snapshot not in self._differences:
            earlier = self._recall(snapshot) if snapshot else None
            self._differences[snapshot] = list(diff(earlier or {}, self._view.document))
        return list(narrow(self._differences[snapshot], hook.watch, hook.ignore))


def mark(hook: Hook, view: View) -> str:
    """Names this data as seen through this hook's watch."""
    return digest_bytes(repr((view.snapshot, hook.watch, hook.ignore)).encode())[:16]


def back_off(hook: Hook, cursor: Cursor, settings: Settings, now: Moment) -> float:
    if not cursor.ended or cursor.status not in ("failed", "not ready"):
        return 0
    interval, doubled = settings.polling_interval, 2.0 ** min(cursor.attempts, 20)
    if cursor.status == "failed":
        pause = min(interval / 12 * doubled, hook.longest_pause * interval)
    else:
        pause = min(settings.min_polling_interval * doubled, interval)
    return max(0, pause - now.since(cursor.ended))
