"""The metadata as another user may see it: with nothing that would let them speak to the cloud."""

from __future__ import annotations

import re
from collections.abc import Iterable, Sequence
from typing import Any

from collectagent.metadata import paths
from collectagent.metadata.deployments import METADATA_GROUPS, UNGROUPED, named
from collectagent.metadata.document import BLOCK, Document
from collectagent.metadata.paths import Pattern
from collectagent.metadata.redaction import MASK, is_secret, secrets_in

_AUTHENTICATION = "AWS::CloudFormation::Authentication"
_SIGNAL_INPUT = re.compile(r"deploy_(signal_id|auth_url|username|user_id|project_id|queue_id)")
# Templates also paste handles and keys into other text, such as cfn-init's commands and files.
_PASTED = (
    r"""https?://[^\s'"]{0,256}(?:/v1/waitcondition/|/v1/signal/|-waitcondition-)[^\s'"]*""",
    r"""(?:X-Auth-Token: |AWSSecretKey=)[^\s'"]+""",
)
_SHORTEST_KEY = 16  # A shorter text may equal other data by chance.


def without_credentials(
    document: Document, handle_paths: Sequence[Pattern], other_keys: Iterable[str] = ()
) -> Document:
    """Leave out the cloud's credentials, the handles, and the deployments' scripts and secrets.

    A copy of a key or a handle inside other text is masked. The given document is not changed.
    """
    places = [(BLOCK,), (_AUTHENTICATION,), *handle_paths]
    kept: Document = paths.without(document, places)
    if isinstance(kept.get("deployments"), list):
        kept["deployments"] = [_public_deployment(each, places) for each in kept["deployments"]]
    # The lock's password may be the application's too.
    sources = paths.without(document.get(BLOCK), [("rollout",)])
    handles = [found for path in handle_paths for _, found in paths.find(document, path)]
    keys = {k for k in (*secrets_in([sources, handles]), *other_keys) if len(k) >= _SHORTEST_KEY}
    pasted = re.compile("|".join([*_PASTED, *map(re.escape, sorted(keys, reverse=True))]))
    return {key: _masked(value, pasted) for key, value in kept.items()}


def _public_deployment(entry: Any, places: Sequence[Pattern]) -> Any:
    if not isinstance(entry, dict):
        return entry
    is_data = (entry.get("group") or UNGROUPED) in METADATA_GROUPS
    inputs = [
        item
        for item in named(entry.get("inputs"))
        if not (_SIGNAL_INPUT.fullmatch(item["name"]) or is_secret((item["name"],), ()))
    ]
    config = entry.get("config")
    public = {"inputs": inputs, "config": paths.without(config, places) if is_data else None}
    return {key: public.get(key, value) for key, value in entry.items()}


def _masked(value: Any, pasted: re.Pattern[str]) -> Any:
    if isinstance(value, dict):
        return {key: _masked(child, pasted) for key, child in value.items()}
    if isinstance(value, list):
        return [_masked(child, pasted) for child in value]
    return pasted.sub(MASK, value) if isinstance(value, str) else value
