"""The data that one cycle acts on."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from collectagent.config.settings import Settings
from collectagent.metadata.deployments import Deployment
from collectagent.metadata.document import Document


class View(NamedTuple):
    """Its documents are shared, and must not be changed."""

    settings: Settings
    snapshot: str  # The digest of `document`.
    document: Document
    documents: Mapping[str, Document]  # By source, in the order in which they merge.
    deployments: Sequence[Deployment]
