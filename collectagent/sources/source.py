"""What every source is."""

from __future__ import annotations

import abc
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

from collectagent.metadata.document import Document

Memo = Mapping[str, Any]


class Answer(NamedTuple):
    document: Document | None  # None: the same as the answer that left the memo.
    memo: Mapping[str, Any] = {}  # JSON, stored with the document and handed to the next fetch.
    acknowledge: Callable[[], None] | None = None  # Called once the document is on disk.


class Source(abc.ABC):
    name: str
    target: str = ""  # What it reads. Data from another target is never taken for this one's.
    address: str = ""  # The setting that says where it reads, for error messages.
    remote: bool = False  # It speaks for the stack, and so may supply settings.
    optional: bool = False  # Its silence holds nothing back.

    @abc.abstractmethod
    def fetch(self, memo: Memo) -> Answer:
        """Raises Unavailable. The memo is empty if no earlier answer is stored."""
