"""The log: one line per record, masked, with journald's priorities."""

from __future__ import annotations

import atexit
import contextlib
import io
import logging
import os
import re
import stat
import sys
import threading
from collections.abc import Sequence
from typing import Any, TextIO

from collectagent.metadata.paths import Pattern
from collectagent.metadata.redaction import Redactor, secrets_in, without_shared
from collectagent.system.cache import Cache

log = logging.getLogger("collectagent")

_PRIORITIES = {logging.DEBUG: 7, logging.INFO: 6, logging.WARNING: 4, logging.ERROR: 3}
_MOST_TOPICS = 1000
_COLOURS = {"red": 31, "green": 32, "yellow": 33}
_CONTROL = re.compile("[\x00-\x08\x0a-\x1f\x7f-\x9f\u2028\u2029\ud800-\udfff]")


class Secrets:
    """The documents whose secrets are masked. They are searched only when something is said."""

    def __init__(self) -> None:
        self._lock = threading.RLock()  # Any thread may log.
        self._documents: dict[str, Any] = {}
        self._listed: Sequence[Pattern] = ()
        self._redactor: Redactor | None = None
        self._searched: list[tuple[Any, list[str]]] = []  # Each with the secrets that it adds.
        self._built: Cache[Redactor] = Cache()

    def learn(self, slot: str, document: Any) -> None:
        """Mask a document's secrets from now on, in place of those of the slot's last one."""
        with self._lock:
            if not _same(self._documents.get(slot), document):
                self._redactor = None
            self._documents[slot] = document

    def list_paths(self, listed: Sequence[Pattern]) -> None:
        with self._lock:
            if listed != self._listed:
                self._listed, self._searched = listed, []
                self._redactor = None

    @property
    def redactor(self) -> Redactor:
        with self._lock:
            if self._redactor is None:
                self._search()
                found = {secret for _, each in self._searched for secret in each}
                made_from = found, self._listed
                self._redactor = self._built.get(made_from, lambda: Redactor(*made_from))
            return self._redactor

    def _search(self) -> None:
        """Search the documents for secrets. An entry that several share is searched once."""
        slots = (held if isinstance(held, list) else [held] for held in self._documents.values())
        documents = [document for slot in slots for document in slot]
        for place, document in enumerate(documents):
            if place >= len(self._searched) or not _same(self._searched[place][0], document):
                unseen = without_shared(document, documents[:place])
                self._searched[place:] = [(document, list(secrets_in(unseen, self._listed)))]
        del self._searched[len(documents) :]


def _same(one: Any, other: Any) -> bool:
    return one is other or one == other


secrets = Secrets()


def mask(text: str) -> str:
    return secrets.redactor.mask(text)


def one_line(text: str) -> str:
    """Escape control characters, so that text can neither forge a line nor drive a terminal."""
    return _CONTROL.sub(lambda match: ascii(match.group())[1:-1], text)


def paint(text: str, colour: str, stream: TextIO) -> str:
    plain = not stream.isatty() or os.environ.get("NO_COLOR") or os.environ.get("TERM") == "dumb"
    return text if plain else f"\x1b[{_COLOURS[colour]}m{text}\x1b[0m"


class Formatter(logging.Formatter):
    def __init__(self, stream: TextIO) -> None:
        super().__init__()
        self._stream = stream
        self._journal = os.environ.get("JOURNAL_STREAM")

    def format(self, record: logging.LogRecord) -> str:
        lines = [record.getMessage()]
        if record.exc_info:
            lines += self.formatException(record.exc_info).splitlines()
        prefix = self._prefix(record)
        return "\n".join(prefix + one_line(mask(line)) for line in lines)

    def _prefix(self, record: logging.LogRecord) -> str:
        if self._is_journal():
            return f"<{_PRIORITIES.get(record.levelno, 3)}>"
        time = self.formatTime(record, "%Y-%m-%d %H:%M:%S ")
        if record.levelno < logging.WARNING:
            return time
        colour = "yellow" if record.levelno == logging.WARNING else "red"
        return time + paint(f"{record.levelname.lower()}: ", colour, self._stream)

    def _is_journal(self) -> bool:
        if not self._journal:
            return False
        found = os.fstat(self._stream.fileno())
        return self._journal == f"{found.st_dev}:{found.st_ino}"


def set_up(verbose: bool = False) -> None:
    """Log to stderr. Libraries stay silent even when verbose, because they log signed URLs."""
    if sys.stderr is None:  # It was closed, and the next file to be opened would take its place.
        sys.stderr = open(os.devnull, "w")  # noqa: SIM115
    handler = logging.StreamHandler(sys.stderr)
    handler.setFormatter(Formatter(sys.stderr))
    log.handlers, log.propagate = [handler], False
    log.setLevel(logging.DEBUG if verbose else logging.INFO)
    logging.raiseExceptions = False  # Its report of a failed write would show unmasked arguments.


def open_log(path: str | os.PathLike[str]) -> io.TextIOWrapper:
    """Open a log file, and close it to other users: a command may print any password."""
    with contextlib.suppress(FileNotFoundError):
        if stat.S_ISREG(mode := os.stat(path).st_mode) and mode & stat.S_IRWXO:
            os.chmod(path, mode & ~stat.S_IRWXO)
    descriptor = os.open(path, os.O_WRONLY | os.O_CREAT | os.O_APPEND, 0o640)
    return open(descriptor, "a", encoding="utf-8")


def last_words(text: str) -> None:
    """Why a command fails, on standard error if that still takes anything."""
    if sys.stderr:
        with contextlib.suppress(OSError):
            print(one_line(mask(text)), file=sys.stderr)


@atexit.register
def _drop_unwritten() -> None:
    """Python exits with 120, whatever we return, if it cannot flush standard error."""
    try:
        if sys.stderr and not sys.stderr.closed:
            sys.stderr.flush()
    except OSError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stderr.fileno())


class Complaints:
    """Logs a lasting problem once, and again only when it changes."""

    def __init__(self) -> None:
        self._said: dict[str, str] = {}

    def say(self, topic: str, text: str, level: int = logging.WARNING) -> bool:
        """Log a problem, and return whether it is new."""
        is_new = self._said.pop(topic, None) != text
        log.log(level if is_new else logging.DEBUG, "%s", text)
        self._said[topic] = text
        if len(self._said) > _MOST_TOPICS:
            del self._said[next(iter(self._said))]
        return is_new

    def settle(self, topic: str) -> bool:
        """Forget a topic's problem, and return whether there was one."""
        return self._said.pop(topic, None) is not None
