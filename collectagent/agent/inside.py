"""What a command called from inside a hook is told, since it may be unable to read the settings."""

from __future__ import annotations

import contextlib
import os
from collections.abc import Sequence
from typing import Any

from collectagent.config import layers
from collectagent.config.loader import resolve
from collectagent.config.settings import REMOTE_SOURCES, Settings
from collectagent.core.records import Signal
from collectagent.errors import DocumentError
from collectagent.metadata import paths
from collectagent.metadata.document import MAX_BYTES, Document, parse
from collectagent.signals.outbox import stand_ins
from collectagent.state.workspace import Workspace
from collectagent.system.log import secrets

NOT_SENT = "SUCCESS is not sent, because the change has been rolled back"


def context(
    settings: Settings, instance: str, handles: Sequence[Any], *, undoing: bool, confined: bool
) -> Document:
    """A `confined` hook is another user's, and gets no key or handle: the agent signals for it."""
    given: dict[str, Any] = {
        "instance_id": settings.instance_id,
        "state_dir": settings.state_dir,
        "completion.timeout": settings.completion.timeout,
        "ca_certificate": settings.ca_certificate,
        "http_proxy": settings.http_proxy,
        "https_proxy": settings.https_proxy,
        "secrets": ",".join(map(paths.show, settings.secrets)),
        "no_proxy": ",".join(settings.no_proxy),
    }
    for name in REMOTE_SOURCES:
        given[f"{name}.ca_certificate"] = getattr(settings, name).ca_certificate
    if confined:
        handles = list(stand_ins(handles))
        given |= {name: "" for name in ("http_proxy", "https_proxy") if "@" in str(given[name])}
    elif settings.completion.resource:  # It is signalled through the API that is polled.
        names = (
            "metadata_url",
            "stack_name",
            "region",
            "credential_file",
            "role",
            "instance_identity",
            "dialect",
        )
        given |= {f"cfn.{name}": getattr(settings.cfn, name) for name in names}
        if "ec2.metadata_url" in settings.origins:  # A default must not beat AWS's variable.
            given["ec2.metadata_url"] = settings.ec2.metadata_url
        for key in settings.cfn.credentials[:1]:
            given |= {"cfn.access_key_id": key.name, "cfn.secret_access_key": key.secret}
    flags = {name: str(value) for name, value in given.items() if value}
    told = {"settings": flags, "instance": instance, "handles": list(handles)}
    return {**told, "rolled_back": undoing, "confined": confined}


def hides_failure(signal: Signal) -> bool:
    """A hook that signals by itself would report the success of its own rollback."""
    space = Workspace.enclosing()
    is_hook = "COLLECTAGENT_DEPLOYMENT" not in os.environ
    return bool(signal.success and space and is_hook and space.context.get("rolled_back"))


def read(space: Workspace) -> tuple[Settings, str, list[Any]]:
    """The settings, the instance id and the handles. The metadata's secrets are masked from now."""
    told = space.context
    settings = resolve([layers.from_person("the agent", told["settings"])])
    secrets.list_paths(settings.secrets)
    with contextlib.suppress(DocumentError):
        secrets.learn("metadata", parse(space.read("metadata.json", MAX_BYTES) or b""))
    return settings, told["instance"], told["handles"]
