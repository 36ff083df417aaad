"""A hook's path, and what it names in a resource: a value, or on Heat its stopped services."""

from __future__ import annotations

import os
import time
from collections.abc import Mapping
from datetime import datetime
from typing import Any, NamedTuple

from collectagent.cfn_init.model import INIT_KEY, SERVICE_MANAGERS
from collectagent.cfn_init.reading import SERVICE_NAME, Entry
from collectagent.compat.cfn.keys import split_escaped, value_at
from collectagent.errors import ConfigError
from collectagent.metadata.document import Document
from collectagent.metadata.paths import Keys
from collectagent.system import process
from collectagent.system.host import system_path
from collectagent.system.log import log
from collectagent.system.output import Output

_KINDS = {"": "LAST_UPDATED", "metadata": "METADATA", "physicalresourceid": "PHYSICAL_RESOURCE_ID"}
_SERVICES = (INIT_KEY, "config", "services")
_STATUS_TIMEOUT = 30


class Place(NamedTuple):
    written: str
    resource: str
    kind: str  # As in the names of the action's variables.
    keys: Keys = ()

    def value(self, detail: Mapping[str, str], metadata: Document | None) -> Any:
        """Find the value at this place, or None if it is absent."""
        if self.kind == "METADATA":
            return value_at(metadata, self.keys)
        if self.kind == "SERVICES":
            return stopped(metadata)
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


def stopped(metadata: Document | None) -> Document | None:
    """List the stopped services with the time, so that one that stops again is a change again."""
    names = [name for name in _kept_running(metadata) if not _is_running(name)]
    return {"stopped": names, "at": time.time()} if names else None


def service_command(verb: str, name: str) -> list[str]:
    if os.path.exists(systemctl := system_path("/bin/systemctl")):
        return [str(systemctl), verb, name.removesuffix(".service") + ".service"]
    older = system_path("/sbin/service")
    return [str(older if os.path.exists(older) else system_path("/usr/sbin/service")), name, verb]


def _kept_running(metadata: Document | None) -> list[str]:
    found = []
    for manager in SERVICE_MANAGERS:
        services = value_at(metadata, (*_SERVICES, manager))
        for name in services if isinstance(services, dict) else ():
            if not SERVICE_NAME.fullmatch(name):
                log.warning("%r is passed over, because it is not the name of a service", name)
            elif Entry(value_at(services, (name, "ensureRunning")), name).flag():
                found.append(name)
    return list(dict.fromkeys(found))


def _is_running(name: str) -> bool:
    unseen = Output()
    asking = process.Command(service_command("status", name), timeout=_STATUS_TIMEOUT)
    return not process.run(asking, unseen, unseen).problem
