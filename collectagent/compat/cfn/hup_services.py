"""Heat's cfn-hup also starts each `ensureRunning` service of the Init key that has stopped."""

from __future__ import annotations

import os
import time

from collectagent.cfn_init.model import INIT_KEY, SERVICE_MANAGERS
from collectagent.cfn_init.reading import SERVICE_NAME, Entry
from collectagent.compat.cfn.keys import value_at
from collectagent.metadata.document import Document
from collectagent.system import process
from collectagent.system.host import system_path
from collectagent.system.log import log
from collectagent.system.output import Output

_SERVICES = (INIT_KEY, "config", "services")
_STATUS_TIMEOUT = 30


def stopped(metadata: Document | None) -> Document | None:
    """With the time, so that a service that stops again is a change again."""
    names = [name for name in _kept_running(metadata) if not _is_running(name)]
    return {"stopped": names, "at": time.time()} if names else None


def command(verb: str, name: str) -> list[str]:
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
    asking = process.Command(command("status", name), timeout=_STATUS_TIMEOUT)
    return not process.run(asking, unseen, unseen).problem
