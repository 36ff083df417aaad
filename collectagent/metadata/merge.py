"""Deep merge: maps merge key by key, and in every other case the later value wins."""

from __future__ import annotations

from collections.abc import Iterable

from collectagent.metadata.document import Document


def merge(documents: Iterable[Document]) -> Document:
    """Merge the documents in order. None is changed, though the result shares parts with them."""
    merged: Document = {}
    for document in documents:
        for key, value in document.items():
            earlier = merged.get(key)
            both_maps = isinstance(earlier, dict) and isinstance(value, dict)
            merged[key] = merge([merged[key], value]) if both_maps else value
    return merged
