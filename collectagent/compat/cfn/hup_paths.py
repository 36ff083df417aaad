"""A hook's path, and the value that it names in a resource."""

from __future__ import annotations

from collections.abc import Mapping
from datetime import datetime
from typing import Any, NamedTuple

from collectagent.compat.cfn import hup_services
from collectagent.compat.cfn.keys import split_escaped, value_at
from collectagent.errors import ConfigError
from collectagent.metadata.document import Document
from collectagent.metadata.paths import Keys

_KINDS = {"": "LAST_UPDATED", "metadata": "METADATA", "physicalresourceid": "PHYSICAL_RESOURCE_ID"}


class Place(NamedTuple):
    written: str
    resource: str
    kind: str  # As in the names of the action's variables.
    keys: Keys = ()

    def value(self, detail: Mapping[str, str], metadata: Document | None) -> Any:
        """None if it is absent."""
        if self.kind == "METADATA":
            return value_at(metadata, self.keys)
        if self.kind == "SERVICES":
            return hup_services.stopped(metadata)
        if detail.get("ResourceStatus") == "DELETE_COMPLETE":
            return None
        if self.kind == "PHYSICAL_RESOURCE_ID":
            return detail.get("PhysicalResourceId") or None
        return plain_time(detail.get("LastUpdatedTimestamp", ""))


def parse_place(text: str, *, whole_resource: bool = False) -> Place:
    """With `whole_resource`, as in Heat's cfn-hup, only the resource's name counts."""
    first, resource, field, rest, *_ = *text.split(".", 3), "", "", ""
    kind, keys = _KINDS.get(field.lower()), split_escaped(rest)
    if whole_resource:
        first, kind, keys = "resources", "METADATA", ()
    if first.lower() != "resources" or not (resource and kind and all(keys) and text.isprintable()):
        raise ConfigError(
            f"{text!r} must be Resources.NAME, Resources.NAME.PhysicalResourceId, "
            "or Resources.NAME.Metadata with or without keys after it"
        )
    return Place(text, resource, kind, keys)


def services_of(resource: str) -> Place:
    return Place(f"stopped services of {resource}", resource, "SERVICES")


def plain_time(text: str) -> str | None:
    """ISO 8601 in UTC without a zone, which is how an action gets it."""
    form = "%Y-%m-%dT%H:%M:%S.%f" if "." in text else "%Y-%m-%dT%H:%M:%S"
    try:
        return datetime.strptime(text.rstrip("Z"), form).isoformat()
    except ValueError:
        return text or None
