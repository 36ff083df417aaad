"""Keeping the outbox true to the handles, the cursors and what hooks signal by themselves."""

from __future__ import annotations

import time
from collections.abc import Sequence
from typing import Any

from collectagent.agent.expiry import ExpiryWatch
from collectagent.agent.verdict import Verdict, is_news
from collectagent.apply.view import View
from collectagent.errors import ConfigError
from collectagent.metadata.document import Document
from collectagent.signals import handles
from collectagent.signals.handles import Handle
from collectagent.state.records import Signal, State
from collectagent.state.store import Store, signal_key
from collectagent.system.log import log, mask, secrets

BY_HAND = "by hand"
_MOST_OWED = 10


def address(given: Any, handle: Handle, instance: str) -> Signal:
    """A signal to that handle, with nothing said yet."""
    identifier = str(handle.preset.get("id") or instance)
    return Signal(given, handle.key, handle.label, identifier, True, instance=instance)


class Completion:
    def __init__(self, store: Store, expiry: ExpiryWatch) -> None:
        self._outbox = store.outbox
        self._expiry = expiry
        self._given: object = None  # What the three below were worked out from.
        self._problem = ""
        self._handles: dict[str, Handle] = {}
        self._blanks: dict[str, Signal] = {}

    @property
    def handles(self) -> list[Any]:
        """As they were given."""
        return [blank.handle for blank in self._blanks.values()]

    def find_handles(self, state: State, view: View) -> bool:
        """Whether any is new."""
        given = handles.wanted_by(view.settings, view.document)
        given |= {f"--handle {number}": owed for number, owed in enumerate(state.owed)}
        if self._given != (given, state.instance):
            secrets.learn("handles", given)
            found, self._problem = read_handles(given)
            blanks = (
                address(written, handle, state.instance) for written, handle in found.values()
            )
            self._blanks = {signal_key(blank): blank for blank in blanks}
            self._handles = {key: handle for key, (_, handle) in found.items()}
            self._given = given, state.instance
        known, state.handles, state.problem = state.handles, list(self._handles), self._problem
        return not set(state.handles) <= set(known)

    def withdraw(self, state: State, *, something_is_due: bool) -> None:
        """Take back what is no longer true, or no longer wanted."""
        for key, signal in self._outbox.all().items():
            if signal.deployment:
                continue
            if signal.handle_key not in state.handles:
                if not (signal.author and signal.status == "pending"):
                    self._outbox.remove(key)
            elif something_is_due and signal.success and _is_outdated(signal, state):
                log.info("SUCCESS for %s is withdrawn until the hooks catch up", signal.label)
                self._outbox.remove(key)

    def wanted(self, verdict: Verdict | None) -> dict[str, Signal]:
        found = {}
        for key, blank in self._blanks.items():
            last = self._outbox.get(key)
            last = last if last and last.instance == blank.instance else None
            if verdict and is_news(verdict, last):
                heard = bool(last and (last.heard_before or last.status == "sent"))
                said = {**verdict._asdict(), **self._preset(blank, verdict)}
                found[key] = blank._replace(**said, heard_before=heard, at=time.time())
        return found

    def post(self, verdict: Verdict | None) -> bool:
        """Whether there was anything to say."""
        wanted = self.wanted(verdict)
        for key, signal in wanted.items():
            self._outbox.put(key, signal)
        return bool(wanted)

    def foresee(self, verdict: Verdict | None) -> list[Signal]:
        """What a real run would send."""
        stored = self._outbox.all()
        unsent = {key: stored[key] for key in self._blanks if key in stored}
        return [s for s in (unsent | self.wanted(verdict)).values() if s.status == "pending"]

    def owe(self, state: State, given: Any) -> None:
        """Whoever names a handle wants to hear how it answers now, and not how it once did."""
        state.owed = [*(other for other in state.owed if other != given), given][-_MOST_OWED:]
        for key, signal in self._outbox.all().items():
            if signal.handle == given and signal.status == "refused":
                self._outbox.remove(key)

    def settle_owed(self, state: State) -> None:
        """A handle from `--handle` is remembered only until it has had its answer."""
        answered = [
            blank.handle
            for key, blank in self._blanks.items()
            if (signal := self._outbox.get(key)) and signal.status != "pending"
        ]
        state.owed = [given for given in state.owed if given not in answered]

    def before_run(self, author: str) -> None:
        """A signal of a hook's own stands until that hook runs again; one by hand, until any."""
        signals = self._outbox.all()
        answered = {s.handle_key for s in signals.values() if s.status != "pending"}
        self._expiry.watch(h for key, h in self._handles.items() if key not in answered)
        for key, signal in signals.items():
            if signal.author in (author, BY_HAND) and key in self._blanks:
                if signal.status == "pending" and signal.success:
                    self._outbox.remove(key)
                else:
                    self._outbox.put(key, signal._replace(author=""))

    def adopt(self, author: str, notes: Sequence[Document]) -> None:
        for note in notes:
            if signal := _from_note(note, author):
                self._outbox.put(signal_key(signal), signal)

    def _preset(self, blank: Signal, verdict: Verdict) -> Document:
        """What a template appended to `curl_cli` words a success, and never hides a failure."""
        preset = self._handles[blank.handle_key].preset if verdict.success else {}
        return {name: preset[name] for name in ("reason", "data") if name in preset}


def parse_for_completion(given: Any) -> Handle | None:
    handle = handles.parse(given)
    if handle and handle.preset.get("status") == "FAILURE":
        raise ConfigError("its --data-binary says FAILURE: to send that, use `collectagent signal`")
    return handle


def read_handles(given: dict[str, Any]) -> tuple[dict[str, tuple[Any, Handle]], str]:
    found, problem = {}, ""
    for place, written in given.items():
        try:
            if handle := parse_for_completion(written):
                found[handle.key] = written, handle
        except ConfigError as error:
            problem = mask(f"{place}: {error}")
    return found, problem


def _is_outdated(signal: Signal, state: State) -> bool:
    """A hook's own unsent signal is outdated only when that very hook is due."""
    author = state.steps.get(signal.author)
    is_due = not signal.author or (author is not None and author.status != "applied")
    return signal.status == "pending" and is_due


def _from_note(note: Document, author: str) -> Signal | None:
    """The hook may be another user's, so a note is believed only as far as its own handle."""
    try:
        handle = handles.parse(note["handle"])
        if not handle or note["status"] not in ("pending", "sent", "not awaited", "refused"):
            return None
        return address(note["handle"], handle, str(note["instance"]))._replace(
            **{name: str(note[name]) for name in ("id", "status")},  # type: ignore[arg-type]
            success=bool(note["success"]),
            reason=mask(str(note["reason"])),
            error=mask(str(note["error"])),
            data=note["data"],
            author=author,
            at=time.time(),
        )
    except (KeyError, ConfigError):
        return None
