"""What every source is, and how one that logs in follows a rotation of its credentials."""

from __future__ import annotations

import abc
import math
import time
from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, ClassVar, NamedTuple

from collectagent.cloud.reply import Refusal
from collectagent.config.settings import Credential, Settings
from collectagent.metadata.document import Document
from collectagent.system.log import log

if TYPE_CHECKING:
    from collectagent.cloud.client import Cloud

Memo = Mapping[str, Any]
# Heat answers an unknown key with 500, and a wrong secret with 403.
_MAY_BE_THE_KEY = (401, 403, 500)
# A valid key of another project is told that there is no such stack.
_MAY_BE_A_NEW_KEY = (*_MAY_BE_THE_KEY, 400, 404)
_RETRY_NEWEST_AFTER = 300


class Answer(NamedTuple):
    document: Document | None  # None: the same as the answer that left the memo.
    memo: Mapping[str, Any] = {}  # JSON, stored with the document and handed to the next fetch.
    acknowledge: Callable[[], None] | None = None  # Called once the document is on disk.


class Source(abc.ABC):
    """The class is a kind of source, and an instance reads one place."""

    name: str  # In `collectors`, and of its section of the settings.
    target: str = ""  # What it reads. Data from another target is never taken for this one's.
    address: str = ""  # The setting that says where it reads, for error messages.
    remote: bool = False  # It speaks for the stack, and so may supply settings.
    optional: bool = False  # Its silence holds nothing back.
    required: ClassVar[tuple[str, ...]] = ()  # If it is remote. The first says what to read.

    @classmethod
    def build(cls, settings: Settings, cloud: Cloud) -> Source:
        """Make the source from its own section of the settings and the cloud."""
        make: Callable[..., Source] = cls
        return make(settings.section(cls.name), cloud)

    @classmethod
    def is_chosen(cls, section: Any) -> bool:
        """Whether it is told what to read. Until then, its other settings are only held ready."""
        return not cls.required or bool(getattr(section, cls.required[0]))

    @classmethod
    def missing(cls, section: Any) -> list[str]:
        return [key for key in cls.required if not getattr(section, key)]

    @abc.abstractmethod
    def fetch(self, memo: Memo) -> Answer:
        """Ask, or raise Unavailable. The memo is empty if no earlier answer is stored."""


class Keyring:
    """The newest credentials are tried first, and the last that worked are kept."""

    def __init__(self, source: str, newest_first: Sequence[Credential]) -> None:
        self._source = source
        self._credentials = newest_first
        self._newest_refused_at = -math.inf

    def fetch(self, memo: Memo, attempt: Callable[[Credential], Answer]) -> Answer:
        newest, *older = self._credentials
        working = [Credential(memo["key"], memo["secret"])] if "key" in memo else []
        resting = time.monotonic() - self._newest_refused_at < _RETRY_NEWEST_AFTER
        order = [*working, newest, *older] if resting else [newest, *working, *older]
        refusals: list[Refusal] = []
        for credential in dict.fromkeys(order):
            try:
                answer = attempt(credential)
            except Refusal as refusal:
                unproven = working and credential not in working
                if refusal.status not in (_MAY_BE_A_NEW_KEY if unproven else _MAY_BE_THE_KEY):
                    raise
                refusals.append(refusal)
                continue
            if credential != newest and not resting:
                self._note_bad_rotation(refusals[0])
            kept = {"key": credential.name, "secret": credential.secret}
            return answer._replace(memo={**answer.memo, **kept})
        # What the last working key is told says more than what a doubtful one is told.
        raise refusals[list(dict.fromkeys(order)).index(working[0]) if working else 0]

    def _note_bad_rotation(self, refusal: Refusal) -> None:
        if self._newest_refused_at == -math.inf:
            log.warning(
                "%s: the newest credentials get status %s, so earlier ones stay in use",
                self._source,
                refusal.status,
            )
        self._newest_refused_at = time.monotonic()
