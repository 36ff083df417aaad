"""What every source is."""

from __future__ import annotations

import abc
from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Any, ClassVar, NamedTuple

from collectagent.config.settings import Settings
from collectagent.metadata.document import Document

if TYPE_CHECKING:
    from collectagent.cloud.client import Cloud

Memo = Mapping[str, Any]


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
