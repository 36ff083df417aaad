"""What os-collect-config hands its command: a list of documents, each with a file's name."""

from __future__ import annotations

import json
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from collectagent.config.settings import BLOCK
from collectagent.metadata.deployments import METADATA_GROUPS, UNGROUPED
from collectagent.metadata.document import Document, digest
from collectagent.metadata.merge import merge

LIST_KEY = "os_config_files"
_LONGEST_KEY = 200  # In bytes. A file's name has 255, and needs room for its endings.
_UNSAFE = re.compile("[/:\x00-\x1f\x7f\ud800-\udfff]")


class Entry(NamedTuple):
    key: str
    value: Any  # With its keys in the order served, in which templates print maps.


class Exploded(dict[str, Any]):
    """One source's answer merged, as the cycle wants it, and still in pieces for the command."""

    entries: Sequence[Entry]


def pack(served: Sequence[Entry], deployment_keys: Sequence[str] = ()) -> Document:
    """As text, because a snapshot sorts keys."""
    return {"served": json.dumps(served), "deployment_keys": list(deployment_keys)}


def unpack(packed: Document) -> Exploded:
    entries = []
    for key, value in json.loads(packed.get("served", "[]")):
        entries += [Entry(key, value), *_configs(value, packed["deployment_keys"])]
    exploded = Exploded(_merged(entries))
    exploded.entries = entries
    return exploded


def listed(documents: Mapping[str, Document]) -> list[Entry]:
    """The entries of all the sources in order, with keys that are safe and distinct."""
    own = {source for source in documents if source != "local"}
    taken = {LIST_KEY, "ec2", *own}
    found = []
    for source, document in documents.items():
        assert isinstance(document, Exploded)
        for position, (name, value) in enumerate(document.entries):
            key = name if source in own and position == 0 else _free_key(name, taken)
            taken.add(key)
            found.append(Entry(key, value))
    return found


def compose(entries: Sequence[Entry]) -> Document:
    """The digests make a change count even where a later file hides it: scripts read any file."""
    digests = [[entry.key, digest(entry.value)] for entry in entries]
    return merge([_merged(entries), {BLOCK: {"cache_files": digests}}])


def _merged(entries: Iterable[Entry]) -> Document:
    return merge(entry.value for entry in entries if isinstance(entry.value, dict))


def _configs(document: Any, deployment_keys: Sequence[str]) -> Iterator[Entry]:
    for key in deployment_keys:
        items = document.get(key)
        for item in items if isinstance(items, list) else ():
            complete = isinstance(item, dict) and "name" in item and "config" in item
            if complete and item.get("group", UNGROUPED) in METADATA_GROUPS:
                yield Entry(str(item["name"]), item["config"])


def _free_key(name: str, taken: set[str]) -> str:
    safe = _UNSAFE.sub("_", name).encode()[:_LONGEST_KEY].decode(errors="ignore")
    if safe == name and name not in taken:
        return name
    key = f"{safe}-{digest(name)[:8]}"
    return f"{key}-{len(taken)}" if key in taken else key
